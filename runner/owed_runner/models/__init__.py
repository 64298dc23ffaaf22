"""Models: who they are, how they are launched, and how they are asked."""
