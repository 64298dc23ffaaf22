"""What stands after a value without being part of it: its unit, or the base that it is written in."""

import re
from string import ascii_lowercase

_SPELLINGS = (
    "mm millimeter millimetre|cm centimeter centimetre|m meter metre|km kilometer kilometre|in inch inche|ft foot feet"
    "|yd yard|mi mile|mg milligram|g gram|kg kilogram|lb pound|oz ounce|ml milliliter millilitre|l liter litre"
    "|s sec second|min minute|h hr hour|day|week|month|yr year|deg degree|rad radian|dollar usd|cent|euro|unit|mph"
    "|sq square|cu cubic|am|pm"
)
_KNOWN = {name: names.split()[0] for names in _SPELLINGS.split("|") for name in names.split()}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|more|less|fewer|least|most|than|plus|minus|half|halves|(?:thir|four|fif|six|ten|hundred)[dt]?hs?"
    r"|thirds?|\w+illions?|squared|cubed|factorial|percent|pi)\b|^[ei]$"
)
_POWER = r"(?:\^\{?-?\d\}?)?"
_IN_TEXT = re.compile(rf"\\(?:text|textrm|mathrm|mbox) ?\{{([A-Za-z ./~-]*){_POWER}\}}{_POWER}$")
_BARE = re.compile(rf"(?:(?<=[\d}}]) ?|(?<= ))(?<![\\A-Za-z])([A-Za-z][A-Za-z.]*(?: [A-Za-z]+){{0,3}}){_POWER}$")
_GAP = re.compile(r"(?:\\[ ,;:!]|[ ~/]){1,9}$")
_ALL_IN_TEXT = re.compile(r"^\\text\{ ?(-?[\d.,/]+) ([A-Za-z ./]+)\}$")
_ONE_LETTER = re.compile(r"^(-?[\d.,/]+) ([mgshL](?:/[sh])?)(?=(?:\^\d)?$)")
_ORDINAL = re.compile(r"(?<=\d)\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?")
_PERCENT = re.compile(r" ?(?:\\text\{ ?percent\}|percent)$")
_IN_TURN = "|".join(ascii_lowercase[start : start + length] for length in (2, 3) for start in range(27 - length))
_RUNS_OF_LETTERS = re.compile(f"(?:{_IN_TURN})+")
_BASE = re.compile(r"(?<=\d)[)}]?_\{?(?:\\text\{)? ?(\w+)")


def split_unit(formula: str) -> tuple[str, set[str]]:
    """The value, and the words of its unit. A letter is a variable unless it is set as text, or apart."""
    words: list[str] = []
    formula = _ORDINAL.sub("", _ALL_IN_TEXT.sub(r"\1\\text{\2}", formula))
    formula = _PERCENT.sub(r"\\%", _ONE_LETTER.sub(r"\1\\text{\2}", formula))
    while found := _IN_TEXT.search(formula) or _bare_words(formula):
        value, text = _GAP.sub("", formula[: found.start()]), found[1].lower().replace(".", "").strip()
        named = [word if word in _KNOWN else word.removesuffix("s") for word in re.findall("[a-z]+", text)]
        is_unit = found.re is _IN_TEXT or any(len(word) > 1 and word in _KNOWN | _SCALES for word in named)
        is_noun = found[0].startswith(" ") and len(text.partition(" ")[0]) > 3
        if not (is_unit or is_noun) or not re.search(r"\d|\\pi", value) or value.endswith(("_", "^", "=", ",")):
            break
        if _CHANGES_THE_VALUE.search(" ".join(word for word in text.split() if word not in _SCALES)):
            break
        repeated = found[0] if found.re is _IN_TEXT else ""  # As in a list of lengths.
        formula, words = value.replace(f"{repeated},", ","), named + words
    for word in words:
        formula = f"({formula})\\times {_SCALES[word]}" if word in _SCALES else formula
    return formula, {_KNOWN[word] for word in words if word in _KNOWN} - {"sq", "cu", "unit"}


def _bare_words(formula: str) -> re.Match[str] | None:
    """The words at the end, without the variables that lead them, as in 2 abcd cm."""
    found = _BARE.search(formula)
    while found and _is_a_product(first := found[1].partition(" ")[0]):
        found = _BARE.search(formula, found.start(1) + len(first))
    return found


def _is_a_product(letters: str) -> bool:
    """Variables are named by neighbours in the alphabet, as in abcd, dcba and abxy. Words hardly ever are."""
    letters = letters.lower()
    if len(letters) <= 3:
        return set(letters) <= set("xyz")
    ordered = "".join(sorted(letters))
    if ordered in ascii_lowercase:
        return letters not in ("rust", "ruts")
    return letters == ordered and _RUNS_OF_LETTERS.fullmatch(letters) is not None


def bases(formula: str) -> list[str]:
    return _BASE.findall(formula)
