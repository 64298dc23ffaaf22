"""The steps of an attempt: open, plan, lease, record, carry out and sum up."""
