"""What is wanted, what is stored, and so what is owed."""
