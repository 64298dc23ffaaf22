"""The Ray actors, and the driver's handles on them."""
