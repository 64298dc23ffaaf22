"""Finds a source's files wherever they are, and reads their rows.

`disk.py` and `s3.py` expand a folder or a glob by the same rules, which are in `file_selection.py`, and pass each file
to `formats/`. `hub.py` reads a dataset from the Hugging Face hub, and `mirrored_dataset.py` gives the same rows from a
mirror. `dataset_folder.py` reads such a copy when a source names it by its path. All three find its subsets with
`dataset_card.py`. `saved_dataset.py` reads a folder that the `datasets` library saved, and holds the helpers for using
that library. `memory.py` reads a list, a DataFrame or a Dataset that a program hands over.
"""
