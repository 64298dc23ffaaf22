"""Tells a number of its own from one that is only a piece of a name, as in CO2, or of a formula, as in √2."""

from owed_runner.grading.patterns import lazy_pattern

_NEAR = 80
_NAME = lazy_pattern(r"(?:\b(?:[A-Z][a-z]?\d*)*[A-Z]|\b(?:[cmk]?m|ft)|[A-Za-z]_\{?)\Z")
_FUNCTION = r"(?:sqrt|cbrt|log|ln|exp|sin|cos|tan)"
_FORMULA_SIGN = lazy_pattern(r"[√∛π^({\\_]|\*\*")
_BEFORE = lazy_pattern(
    rf"(?:(?:\^|\d\*\*(?=\Z)|[√∛]|(?<![a-z]){_FUNCTION}|\d_|(?:\\pi|π|\}}) ?/) ?[({{]?"
    rf"|(?:[\^√]|{_FUNCTION})\([^()]*|(?:\\pi|π|[√^]\d+|(?:sqrt|\^)\{{[^{{}}]*\}}|{_FUNCTION}\([^()]*\)) ?[-+*/] ?)\Z"
)
_AFTER = lazy_pattern(
    rf"\)?\^(?!\{{?\\circ|\{{?(?:o|st|nd|rd|th)\b)|[⁰¹²³⁴-⁹ⁿˣ]|_\{{?\d| ?(?:[√∛π]|\\?(?:{_FUNCTION}|pi)\b)"
)
_BRACE = lazy_pattern(r"(\\boxed ?|\\(?:[dt]?frac|d?binom|sqrt(?:\[\w+\])?)|[\^}])?\{|\}(?!\{)")
_HARMLESS = lazy_pattern(r"\^\{?\\circ\}?|\\(?:math[a-z]+|[^a-z])|(?<=[A-Za-z]{2})-(?=[A-Za-z]{2})")
_OF_A_FORMULA = lazy_pattern(r"[-+*\\^\d]|\A[A-Za-z!](?![A-Za-z])")
_RELATION = lazy_pattern(r"=|\\approx|:")


def is_in_a_name(text: str, start: int) -> bool:
    """Whether the number at `start` is part of a name, as in CO2, m2 and x_1."""
    return (
        text[start].isdecimal() and text[start - 1] != " " and _NAME.search(text, max(0, start - 20), start) is not None
    )


def is_in_a_formula(text: str, start: int, end: int) -> bool:
    """Whether the number is only a piece of a formula, such as an exponent or the argument of a root."""
    if _AFTER.match(text, end):
        return True
    before = text[max(0, start - _NEAR) : start]
    if _FORMULA_SIGN.search(before) and _BEFORE.search(before):
        return True
    if "{" not in before:
        return False
    opened: list[tuple[str, int]] = []
    for brace in _BRACE.finditer(before):
        if brace[0].startswith("}"):
            del opened[-1:]
        if brace[0] != "}":
            opened.append((brace[1] or "", brace.end()))
    commands = [(command, at) for command, at in opened if command]
    if not commands:
        return False
    command, at = commands[-1]
    if "boxed" not in command:
        return True
    ahead = _RELATION.split(_HARMLESS.sub(" ", before[at:]))[-1]
    behind = _HARMLESS.sub(" ", text[end : end + _NEAR]).partition("}")[0]
    return opened[-1][1] == at and bool(_OF_A_FORMULA.search(f" {ahead}") or _OF_A_FORMULA.search(behind))
