"""Reads and writes rows of tasks, and stores the objects of a run. It knows nothing of sweeps or models.

`sources.py` is the entry point for reading: it takes a `Source` (`spec.py`) and yields rows (`rows.py`). It finds the
files through `locations/` (disk, S3 or the Hugging Face hub), and `formats/` parses each of them. `subsets.py` joins
several subsets of a dataset, and `overlap.py` finds those that repeat the others. `saving/` writes rows back so that
they load unchanged. `store/` is separate from all that: it holds a run's objects in a folder or in S3.
`mirror.py` finds a hub dataset's copy in a local mirror.
`errors.py`, `urls.py` and `lenient_json.py` are small helpers that the packages above this one use too.
"""
