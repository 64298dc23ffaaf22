"""The pattern of one number, and the rewriting of markup and of other notations into it."""

import re
import unicodedata

from owed_runner.grading.markup import plain_text
from owed_runner.grading.patterns import lazy_pattern

# A letter or digit of a script that puts spaces between its words.
_WORD = r"[^\W_\u2e80-\ud7ff]"
_GROUPED = r"(?:(?!0,)\d{1,3}(?:,\d{3}(?!\d))+|\d{1,2}(?:,\d\d){1,4},\d{3}(?!\d)|\d+)"
WITH_POINT = rf"(?:{_GROUPED}(?:\.\d+)?|(?<!{_WORD})(?<!\.)\.\d+)"
"""Digits as English writes them: 1,234.5, or India's 1,23,456."""
WITH_COMMA = r"(?<!\d)(?<!\d[.,])(?:[1-9]\d{0,2}(?:\.\d{3})++(?:,\d++)?|\d++,\d++)(?![.,]\d|\d)"
"""Digits as much of Europe and South America writes them: 1.234,5. Both patterns match 1,234 and 1.234."""
_EXPONENT = r"[eE][-+]?\d{1,3}(?!\d)"

_ISO_4217 = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|DZD|EGP|ETB|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|IQD|IRR|ISK|JMD|"
    "JOD|JPY|KES|KRW|KWD|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NPR|NZD|OMR|PEN|PHP|PKR|PLN|QAR|RON|RSD|RUB|SAR|SEK|SGD|THB|TND|TRY|"
    "TWD|TZS|UAH|UGX|USD|UYU|VND|XAF|XOF|ZAR"
)
CURRENCY = rf"(?:(?:\b[A-Z]{{1,3}})?[$¢-¥฿\u20a0-\u20c0]|(?<![A-Za-z])(?:{_ISO_4217}|RMB|NIS|RM|Rp\.?|Rs\.?|R(?=\d\d)))"
# A dash straight after a word or a number joins or subtracts, as in "10-12". Elsewhere it is a sign.
_MINUS = rf"(?<!{_WORD})(?<![)\]%°-])-"
NUMBER = lazy_pattern(
    rf"(?=[-.\dA-Z$¢-¥฿\u20a0-\u20c0])(?P<minus>{_MINUS})?(?:(?P<currency>{CURRENCY}) ?(?P<late_minus>-)?)?"
    rf"(?P<digits>{WITH_COMMA}|{WITH_POINT})(?P<exponent>{_EXPONENT})?(?P<divisor>/{WITH_POINT}(?:{_EXPONENT})?)?"
)

LEAD_IN = (
    r"(?:\A|[\n:=≈~(\[{是为為は]|\\approx|\b(?i:is|are|was|were|be|becomes?|equals?|gets?|gives?|reache[sd]|of|to|at|about"
    r"|around|approximately|roughly|exactly|so|ist|sind|beträgt|auf|bei|est|à|es|é|è|равно|составляет|до)) *+"
)
"""What comes before a value that is being stated, rather than before an operand or an aside."""

_MARKS = str.maketrans(
    dict.fromkeys("\u2212\u2012\u2013\u2010\u2011\ufe63\uff0d", "-")
    | {"\u2044": "/", "\u066b": ".", "\u066c": ",", "\uff0c": ", "}
)
_SPACED_MINUS = lazy_pattern(
    r"- (?=\d)(?:(?<=[={(]- )|(?<=[={(] - ))|\u2212 (?=\d)(?<!(?:[\d)%]|\b[A-Za-z]) ..)(?<![\d)%]..)"
)
_THOUSANDS = lazy_pattern(r"(?<=\d)(?:,\\!\s?|\\,|['\u2019\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_SPACED = lazy_pattern(r"(?<![\w.,/])[1-9]\d{0,2}(?: \d{3})++(?![\d/]|,\d{3}|,\d++,\d|-[a-z])")
_MAY_BE_SPACED = lazy_pattern(r" \d\d\d(?<=\d ...)")
_TEXT_AFTER_DIGIT = lazy_pattern(r"(?<=\d)(?=\\(?:text|mathrm|mbox) ?\{[A-Za-z])")
_LATEX_FRACTION = lazy_pattern(r"(?:(?<=\d) )?\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))")
_ONE_SIGN_FRACTION = lazy_pattern(r"(?:(?<=\d) )?([¼-¾⅐-⅞])")
_MIXED = lazy_pattern(r"(?<![\d.,/])(\d{1,9}) (\d{1,3})/(\d{1,3})(?![\d/]|[.,]\d)")
_POWER_OF_A_UNIT = lazy_pattern(r"([A-Za-z]{2}|[A-Za-z][}$]|[ /][ms]|\dm)\^(?:\{-?\d\}|-?\d)")
_POWER_OF_TEN = lazy_pattern(
    rf"(?:(?<=\d) {{0,3}}(?:[xX×*·⋅∙]|\\times|\\cdot|times) {{0,3}}|(?P<lead_in>{LEAD_IN}-?))10"
    r"(?: ?(?:\^|\*\*|to the power of) ?(?:[{(] ?(?P<grouped>[-+]?\d{1,3}) ?[})]|(?P<bare>[-+]?\d{1,3}+)(?![.,]?\d))"
    r"| ?(?P<raised>[⁺⁻]?[⁰¹²³⁴-⁹]{1,3}+))"
)
_MAY_HAVE_A_POWER = lazy_pattern(r"10 ?(?:\*\*|to the p|[\^⁺⁻⁰¹²³⁴-⁹])")
_MAY_HAVE_MARKUP = lazy_pattern(r"[\\<&*_`~]|\$[^$]*+\$")


def normalized(text: str) -> str:
    """Remove the text's markup, and rewrite each number in a notation that `NUMBER` matches."""
    if not text.isascii() or "{" in text or "'" in text or _MAY_HAVE_MARKUP.search(text):
        text = _without_markup(text)
        text = _ONE_SIGN_FRACTION.sub(lambda sign: _spaced_fraction(sign, _usual_form(sign[1])), text)
        text = _LATEX_FRACTION.sub(
            lambda frac: _spaced_fraction(frac, f"{frac[1] or frac[2]}/{frac[3] or frac[4]}"), text
        )
    if _MAY_BE_SPACED.search(text):
        text = _SPACED.sub(lambda number: number[0].replace(" ", ""), text)
    if _MAY_HAVE_A_POWER.search(text):
        text = _POWER_OF_TEN.sub(_as_exponent, text)
    text = _without_powers_of_units(text)
    return _MIXED.sub(_improper_fraction, text) if "/" in text else text


def _without_markup(text: str) -> str:
    r"""First use what markup says of numbers: `1\,000` is one number, and the m of `5\text{m}` is no variable."""
    text = _THOUSANDS.sub("", _SPACED_MINUS.sub("-", text).translate(_MARKS).replace("{,}", ","))
    return plain_text(_TEXT_AFTER_DIGIT.sub(" ", _without_powers_of_units(text))).replace("\u2212", "-")


def _without_powers_of_units(text: str) -> str:
    return _POWER_OF_A_UNIT.sub(r"\1", text) if "^" in text else text


def _usual_form(text: str) -> str:
    """Write ½ as 1/2, and ⁻³ as -3."""
    return unicodedata.normalize("NFKC", text).translate(_MARKS)


def _as_exponent(power: re.Match[str]) -> str:
    """Rewrite the × 10⁸ of 3 × 10⁸ as e8, and a 10⁸ that stands alone as 1e8."""
    factor = "" if power["lead_in"] is None else f"{power['lead_in']}1"
    return f"{factor}e{power['grouped'] or power['bare'] or _usual_form(power['raised'])}"


def _spaced_fraction(match: re.Match[str], written: str) -> str:
    """Put a space before a fraction that follows a whole number, as in 2½."""
    return f" {written}" if match.string[match.start() - 1 : match.start()].isdecimal() else written


def _improper_fraction(mixed: re.Match[str]) -> str:
    """Rewrite a mixed number, such as 2 1/2, as 5/2."""
    whole, top, bottom = map(int, mixed.groups())
    return f"{whole * bottom + top}/{bottom}" if top < bottom else mixed[0]
