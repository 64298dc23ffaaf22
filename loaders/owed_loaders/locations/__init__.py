"""Finds a source's files wherever they are, and reads their rows. Each location has a `read` function.

`disk.py` and `s3.py` expand a folder or a glob by the same rules, which are in `file_selection.py`, and pass each file
to `formats/`. `hub.py` reads a dataset from the Hugging Face hub, and `dataset_folder.py` a copy of one on disk. Both
find its subsets with `dataset_card.py`. `saved_dataset.py` reads a folder that the `datasets` library saved, and holds
the helpers for using that library.
"""
