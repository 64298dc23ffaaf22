"""Bytes and rows: stores, file formats and sources of tasks."""
