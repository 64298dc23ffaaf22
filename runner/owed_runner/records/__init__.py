"""Keys, and the records stored under them."""
