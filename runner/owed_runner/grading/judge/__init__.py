"""The `judge` grader, in which another model grades the answer against a rubric.

grader.py writes the judge's prompts and counts its votes. judge_verdict.py reads PASS or FAIL from each reply.
"""
