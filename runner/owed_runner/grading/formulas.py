"""Whether a number in a text is a value, or only a piece of a formula or of a name."""

from owed_runner.grading.patterns import later

_NEAR = 80
_NAME = later(r"(?:\b(?!USD|EUR|GBP|INR|Rs)(?:[A-Z][a-z]?\d*)*[A-Z]|\b(?:[cmk]?m|ft)|[A-Za-z]_\{?)\Z")
_FUNCTION = r"(?:sqrt|cbrt|log|ln|exp|sin|cos|tan)"
_SIGN = later(r"[√∛π^({\\_]|\*\*")
_BEFORE = later(
    rf"(?:(?:\^|\d\*\*(?=\Z)|[√∛]|(?<![a-z]){_FUNCTION}|\d_|(?:\\pi|π|\}}) ?/) ?[({{]?"
    rf"|(?:[\^√]|{_FUNCTION})\([^()]*|(?:\\pi|π|[√^]\d+|(?:sqrt|\^)\{{[^{{}}]*\}}|{_FUNCTION}\([^()]*\)) ?[-+*/] ?)\Z"
)
_AFTER = later(rf"\)?\^(?!\{{?\\circ|\{{?(?:o|st|nd|rd|th)\b)|[⁰¹²³⁴-⁹]|_\{{?\d| ?(?:[√∛π]|\\?(?:{_FUNCTION}|pi)\b)")
_BRACE = later(r"(\\boxed ?|\\(?:[dt]?frac|d?binom|sqrt(?:\[\w+\])?)|[\^}])?\{|\}(?!\{)")
_HARMLESS = later(
    r"\\(?:text|mathrm|mbox)[a-z]* ?\{[^{}]*\}(?:\^\{?\d\}?)?|\^\{?\\circ\}?|\\(?:math[a-z]+|q?quad|[^a-z])"
)
_OF_A_FORMULA = later(r"[-+*\\^\d]|\A[A-Za-z!](?![A-Za-z])")
_RELATION = later(r"=|\\approx|:")


def is_in_a_name(text: str, start: int) -> bool:
    """As in CO2, m2 and x_1."""
    return start > 0 and text[start - 1] not in " $" and _NAME.search(text, max(0, start - 20), start) is not None


def is_in_a_formula(text: str, start: int, end: int) -> bool:
    if _AFTER.match(text, end):
        return True
    before = text[max(0, start - _NEAR) : start]
    if _SIGN.search(before) and _BEFORE.search(before):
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
