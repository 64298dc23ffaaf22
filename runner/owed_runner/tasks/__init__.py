"""Turns a benchmark's source into rendered, hashed tasks.

source.py reads the rows and passes them through columns.py (matching column names), patches.py (corrections) and
filters.py (`where` and `sample`). prompt.py renders each row into the `Rendered` of rendered.py, with the help of
choices.py (multiple choice), fewshot.py (examples) and files.py (the task's files). hooks.py loads the functions that
run around a trial. table.py is the entry point: `read_tasks` drives all of this once for a benchmark, hashes each task,
warns of likely mistakes, and keeps the result in the compact storage of lines.py, which moves to disk what
doesn't fit in memory.

tools.py reads the tools that a task offers, and subsets.py has what differs in a benchmark of several subsets.
"""
