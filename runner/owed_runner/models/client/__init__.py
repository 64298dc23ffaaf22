"""Buying calls from an endpoint."""
