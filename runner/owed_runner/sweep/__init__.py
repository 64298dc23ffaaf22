"""Reads and validates a sweep.

file.py is the entry point: `read_sweep` parses the TOML, applies `--set`, expands presets/ and `[defaults]`, and
validates the result against schema.py. from_python.py first writes a dict as that same TOML.

The schema has one class for each kind of table, in the files named `*_section.py` and `*_sections.py`, and in
lm_eval_keys.py, tune.py, kubernetes.py and slurm.py. Their base class, their shared value types and the wording of
their errors are in section.py, and the range of a score is in scale.py.

Two kinds of text are filled in later. Templates over a task's row are in templates.py, which uses jinja.py and
cell_lists.py. `${NAME}` references are in environment.py, which also redacts their values, with secret_search.py.
limits.py and jinja_limits.py refuse a sweep or a template that is far too large.
"""
