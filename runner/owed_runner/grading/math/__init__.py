"""The `math` grader, which tests whether two formulas are equivalent.

grader.py settles the easy cases by comparing text and numbers. It sends the rest to equivalence.py, which uses
math-verify and SymPy. That file is only ever imported in a separate process, since it is slow to load and can hang.
grammar.py, which it imports, keeps the verdicts the same whichever version of the parser's runtime is installed.
"""
