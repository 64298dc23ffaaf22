"""`owed eval`: writes the sweep that one line stands for, so that a first score needs no sweep file.

sweep.py builds it from options.py, and keeps a copy for the user to grow. model.py picks an installed engine.
benchmarks.py tells presets, lm-eval's tasks and task files apart, and task_file.py reads a file's columns to choose its
prompt and its grader. From there on it is an ordinary run.
"""
