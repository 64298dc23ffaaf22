"""Makes math-verify read LaTeX by one grammar, so that a verdict doesn't depend on which ANTLR is installed.

Its parser ships generated code for three versions of ANTLR's runtime, and picks the one that is installed. The two
older ones come from an older grammar, which can't read a percentage or a lower-case gamma function. lm-eval needs the
runtime 4.11, which can run the newest code. Hydra needs 4.9, which can't.
"""

import re
from importlib.metadata import version

from latex2sympy2_extended import latex2sympy2  # type: ignore[import-untyped]

_RUNTIME = version("antlr4-python3-runtime")
_KEEPS_THE_OLD_GRAMMAR = _RUNTIME.startswith("4.9.")
_MISREAD_BY_THE_OLD_GRAMMAR = re.compile(r"%|percent|\\gamma")


def use_newest_grammar() -> None:
    """Call this before the first formula is parsed."""
    if _KEEPS_THE_OLD_GRAMMAR:
        return
    from latex2sympy2_extended.gen.antlr4_13_2.PSLexer import PSLexer  # type: ignore[import-untyped]
    from latex2sympy2_extended.gen.antlr4_13_2.PSParser import PSParser  # type: ignore[import-untyped]

    # The check only prints that the versions differ, for every formula.
    PSLexer.checkVersion = PSParser.checkVersion = lambda *_: None
    latex2sympy2.PSLexer, latex2sympy2.PSParser = PSLexer, PSParser


def check_readable(formula: str) -> None:
    """Raise for a formula that would be misread, so that its grade stays owed."""
    if _KEEPS_THE_OLD_GRAMMAR and (found := _MISREAD_BY_THE_OLD_GRAMMAR.search(formula)):
        raise RuntimeError(
            f'with antlr4-python3-runtime {_RUNTIME}, math-verify misreads a formula that has "{found[0]}". '
            "Install version 4.11 or 4.13.2 of it, and run again."
        )
