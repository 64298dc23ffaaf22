"""The `math` grader, which tests whether two formulas are equivalent.

prose.py finds the formula in a whole reply, and notation.py rewrites it in one notation. structure.py takes it apart
into lists, relations and quantities, whose units quantity.py splits off and whose expressions expression.py parses.
normal_form.py multiplies those out, which is enough for grader.py to group votes and to settle most grades.

The rest go to equivalence.py, which uses SymPy (values.py, regions.py) and pint (units.py). Those four files are only
ever imported in a separate process, since they are slow to load and can hang.
"""
