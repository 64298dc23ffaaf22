"""The `judge` grader, in which another model passes an answer, rates it, or compares it with an opponent's.

grader.py has the one loop that asks for votes and counts them, and options.py builds its parts from the sweep.
prompts.py writes what the judge is shown, in the built-in wording or the sweep's own. Each class of modes.py says how
to end a review, and reads that from a reply: judge_verdict.py finds PASS or FAIL, and statements.py a rating, a
preference, or what the sweep's pattern matches.
"""
