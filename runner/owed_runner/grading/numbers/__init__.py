"""Reads numbers as people and models write them: with separators, currencies, fractions, markup or units.

notation.py rewrites a text so that one pattern finds each number in it. The text around a number then settles what its
digits can't: separators.py which mark is the decimal one, signs.py whether it is negative, and formulas.py whether it
is a number of its own at all. reading.py puts these together. Where the text leaves a doubt, nothing is read.
"""

from owed_runner.grading.numbers.reading import last_number, value_of
from owed_runner.grading.numbers.signs import with_minus

__all__ = ["last_number", "value_of", "with_minus"]
