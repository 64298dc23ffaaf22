"""What a run found, as numbers, text, files and a page.

There are two ways to read a cell. `summarising.py` counts scores from the checkpoint's index into the types of
`summary.py`, and `render.py` words that summary. What a score is comes from `measures/`, its interval from
`statistics.py`, and a suite's from `suites.py`. Costs come from `spending.py`, an attempt's work from
`attempt_summary.py`, and warnings from `copies.py`. `trials.py` selects trials and reads them in full, with their
numbers from `trial_figures.py`, for `show.py` to print. `export.py` writes those, or the summary's `cell_rows.py`, to a
file, and `trackers/` logs scores to MLflow or W&B. `html/` puts scores and trials on one page, and `compare/` tests
whether two cells differ. Renderers yield the blocks of `display/document.py`, and `output.py` writes files atomically.

`pairwise.py` and `samples.py` add what a summary says of pairwise judges and of early stopping, and `distributions.py`
wraps SciPy. `lm_eval_json.py` writes lm-eval's results files. `discarding.py` uses the selection of `trials.py` to
choose what `owed discard` sets aside.
"""
