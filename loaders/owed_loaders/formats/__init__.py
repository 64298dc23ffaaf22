"""File formats that hold rows."""
