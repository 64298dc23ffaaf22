"""Turns a model's answers into grades.

A benchmark has one or more checks (checks.py). A check is an extractor (extractors/), which takes from a reply the part
to grade, and a grader (graders/), which scores that part. The three larger graders have packages of their own: judge/,
math/ and code/. A grading worker calls batch.py with a check and some stored answers. For each it gets back a `Verdict`
(verdict.py), or an `Ask` for a judge's reply, since nothing in this package calls a model itself.

The other files are shared. deadline.py limits the time that built-in code may take, and sweep_sandbox.py builds the
sandbox that a sweep chooses. markup.py, numbers/, fences.py and hypothetical.py read what models write, with the lazily
compiled regular expressions of patterns.py. packages.py checks that what a grader needs is installed.
"""
