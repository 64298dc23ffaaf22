"""Keys, and the records that are stored under them.

digests.py hashes content in a canonical form. keys.py combines those digests into the keys of cells, answers, grades
and calls, and works on whole columns of them at once. record.py defines what the checkpoint stores under a key, and
usage.py what an attempt used of a model.
"""
