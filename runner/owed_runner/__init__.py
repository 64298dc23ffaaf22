"""All that decides. It knows no Ray."""
