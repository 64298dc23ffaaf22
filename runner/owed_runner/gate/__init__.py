"""Baselines, and the gate that holds a run against them."""
