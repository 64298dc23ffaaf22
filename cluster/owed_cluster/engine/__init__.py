"""An engine as a subprocess of its replica."""
