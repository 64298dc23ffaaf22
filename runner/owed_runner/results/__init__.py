"""What a run found, as numbers, text, files and a page.

There are two ways to read a cell. `summary.py` counts scores from the checkpoint's index, and `render.py` words the
summary. What a score is comes from `measures/`, its interval from `statistics.py`, and a suite's from `suites.py`.
Costs come from `spending.py`, an attempt's work from `attempt_summary.py`, and warnings from `copies.py`. `trials.py`
selects trials and reads them in full, with their numbers from `trial_figures.py`, for `show.py` to print. `export.py`
writes those, or the summary's `cell_rows.py`, to a file, and `trackers/` logs scores to MLflow or W&B. `html/` puts
scores and trials on one page, and `compare/` tests whether two cells differ. Renderers yield the blocks of
`display/document.py`, and `output.py` writes files atomically.
"""
