"""Says how a value in one unit is written in another, with pint.

A unit's text may also hold words that pint doesn't know, such as `apples` or `north`. They are compared as words.
"""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pint

from owed_runner.grading.math.quantity import SHORT_WORDS

# Each currency is a dimension of its own, since none has a fixed price in another.
_DEFINITIONS = (
    "dollar = [dollars] = USD",
    "cent = dollar / 100",
    "euro = [euros] = EUR",
    "sterling = [sterling] = GBP",
    "yuan = [yuan] = CNY = RMB",
    "rupee = [rupees] = INR = Rs",
    "unit = [units]",
)
# Signs, and spellings that pint lacks or takes for something rarer: its Mb is a megabarn.
_SPELLINGS = (
    {"$": "dollar", "¢": "cent", "€": "euro", "£": "sterling", "¥": "yuan", "₹": "rupee", "%": "percent"}
    | {"°": "degree", "°C": "degC", "°F": "degF", "°K": "kelvin", "Å": "angstrom", "units": "unit"}
    | {"KB": "kB", "kb": "kbit", "Mb": "Mbit", "Gb": "Gbit", "Mbps": "Mbit/s", "Gbps": "Gbit/s", "kmph": "kph"}
    | {"mins": "minute", "amps": "ampere", "cc": "cm**3", "Nm": "N*m", "Ns": "N*s"}
    | {"米": "m", "厘米": "cm", "千米": "km", "克": "g", "千克": "kg", "度": "degree", "元": "yuan"}
    | {"秒": "s", "分钟": "minute", "小时": "hour", "天": "day"}
)
_PHRASES = (
    (r"(?:°|\bdeg(?:ree)?s?) ?(?:(C)(?:elsius|entigrade)?|(F)(?:ahrenheit)?|(K)(?:elvin)?)\b", r"°\1\2\3"),
    (r"\b(?:square|sq) (\w+)|(\w+) squared\b", r"\1\2^2"),
    (r"\b(?:cubic|cu) (\w+)|(\w+) cubed\b", r"\1\2^3"),
    (r" ?\b(?:per|an?(?= \w\w))\b ?", "/"),
)
_FACTOR = re.compile(r"(°[CFK]?|[^\W\d]+|[%$¢£¥\u20a0-\u20bf])(?:\^(-?\d))?|[/()]")


class Conversion(NamedTuple):
    """A value times `factor`, plus `offset`, is that value in the other unit."""

    factor: float
    offset: float


UNCHANGED = Conversion(1, 0)


class _Unit(NamedTuple):
    known: Any
    """pint's unit, or None."""
    words: frozenset[tuple[str, int]]
    """The other words, each with its exponent."""


def conversion(source: str, destination: str) -> Conversion | None:
    """None if the two don't measure the same thing."""
    if "£" in source + destination:
        source, destination = (re.sub("pounds?", "£", text) for text in (source, destination))
    first, second = _read(source), _read(destination)
    if not (first.words <= second.words or second.words <= first.words):
        return None
    if first.known is None or second.known is None:
        return UNCHANGED if first.known is second.known else None
    try:
        return UNCHANGED if first.known == second.known else _between(first.known, second.known)
    except pint.PintError:  # It can't convert a product that has a logarithmic unit, such as dB/m.
        return None


def _between(first: Any, second: Any) -> Conversion | None:
    registry = _registry()
    # Root units keep apart what pint takes for plain numbers: radians, bits and percentages.
    (scale, roots), (other_scale, other_roots) = (registry.get_root_units(unit) for unit in (first, second))
    if roots != other_roots:
        lengths = {str(root).replace("unit", "meter") for root in (roots, other_roots)}
        return UNCHANGED if len(lengths) == 1 else None  # "Square units" are any unit of area.
    return Conversion(scale / other_scale, registry.Quantity(0, first).to(second).magnitude)


@cache
def _registry() -> Any:
    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


@lru_cache(maxsize=1024)
def _read(text: str) -> _Unit:
    for phrase, replacement in _PHRASES:
        text = re.sub(f"(?i){phrase}", replacement, text)
    text = re.sub(r"(\w+)[ -](?=(\w+))", _joined_if_one_unit, text)
    powers: list[tuple[str, int]] = []
    words, sign = set(), 1
    for found in _FACTOR.finditer(text):
        if not found[1]:
            sign = -1 if found[0] == "/" else sign  # As in J/kg K, all that follows a slash divides.
        elif name := _name_in_pint(found[1]):
            powers.append((name, sign * int(found[2] or 1)))
        else:
            words.add((re.sub("(?:ie|e)?s$|[ey]$", "", found[1].casefold()), sign * int(found[2] or 1)))
    if powers[:2] == [("dollar", 1)] * 2:  # As in "$5 dollars".
        del powers[0]
    product = "*".join(f"({name})**{exponent}" for name, exponent in powers)
    return _Unit(_registry().parse_units(product) if powers else None, frozenset(words))


def _joined_if_one_unit(pair: re.Match[str]) -> str:
    """Join two words with an underscore if they name one unit, so that a light year is not read as a year."""
    return f"{pair[1]}_" if _name_in_pint(f"{pair[1]}_{pair[2]}") else pair[0]


def _name_in_pint(word: str) -> str | None:
    """pint's name for a unit, or None. Case counts in a symbol, as in mW and MW, but not in a spelled-out name."""
    if word in _SPELLINGS or word.upper() in ("°C", "°F"):
        return _SPELLINGS.get(word) or _SPELLINGS[word.upper()]
    if word in SHORT_WORDS - {"in"}:
        return None
    for spelling in (word, word.lower()) if len(word) > 3 or word in ("KM", "KG", "Kg", "Km", "CM") else (word,):
        for prefix, name, _ in _registry().parse_unit_name(spelling):
            # With a short prefix and a plural, pint would find a unit in many a noun: its pins are picoinches.
            if not prefix or spelling.startswith(prefix) or len(spelling) < 3 or not spelling.endswith("s"):
                return str(prefix + name)
    return None
