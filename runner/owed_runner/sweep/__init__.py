"""Reads and validates the sweep file.

file.py is the entry point: `read_sweep` parses the TOML, applies `--set`, expands presets/ and `[defaults]`, and
validates the result against schema.py. That is made of one class for each kind of table, in model_section.py,
benchmark_section.py, tune.py, kubernetes.py and slurm.py. Their base class, their shared value types and the wording of
their errors are in section.py. Two kinds of text are filled in later: templates over a task's row (templates.py, which
uses jinja.py), and `${NAME}` references to environment variables (environment.py). limits.py and
jinja_limits.py refuse a sweep or a template that is far too large.
"""
