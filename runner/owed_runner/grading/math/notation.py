r"""Rewrites the many ways to type a formula as one plain LaTeX, so that no later step has to know of them.

Styles, sizes and delimiters are gone from the result, and each run of space is one blank. Unicode signs and names such
as `pi` are commands, a degree is `°`, numbers have no separators, and each word that was set as text is `\text{word}`.
"""

import re
import unicodedata

from owed_runner.grading.extractors.boxed import closing_brace, undecorated
from owed_runner.grading.patterns import lazy_pattern

TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc")
FUNCTIONS = (
    *(spelling.format(name) for name in TRIGONOMETRY for spelling in ("{}", "arc{}", "{}h")),
    *("ln", "log", "lg", "exp", "gcd", "lcm", "min", "max", "floor", "ceil", "abs"),
)
GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}

_SIGNS = str.maketrans(
    dict.fromkeys("−–\u2010\u2011", "-")
    | dict.fromkeys("×·⋅\u2217", "*")
    | dict.fromkeys("÷\u2044\u2215", "/")
    | dict.fromkeys("º˚", "°")
    | dict.fromkeys("\u200b\u2060\ufeff", "")
    | {"、": ",", "。": ".", "\u2032": "'", "\u2019": "'", "⟨": "(", "⟩": ")", "或": " or ", "\u211d": r"\mathbb{R}"}
)
_COMMANDS = str.maketrans(
    {letter: rf"\{name} " for name, letter in GREEK.items()}
    | {letter.upper(): rf"\{name.title()} " for name, letter in GREEK.items()}
    | {"∞": r"\infty ", "√": r"\sqrt ", "∛": r"\sqrt[3]", "±": r"\pm ", "∓": r"\mp ", "∈": r"\in ", "∠": r"\angle "}
    | {"\u222a": r"\cup ", "∩": r"\cap ", "∅": r"\emptyset ", "⌊": r"\lfloor ", "⌋": r"\rfloor "}
    | {"⌈": r"\lceil ", "⌉": r"\rceil "}
)
_SPELLINGS = {
    "": r"\left \right \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \middle \! \limits \( \) \[ \]",
    " ": r"\, \; \: \quad \qquad \thinspace \enspace \space \checkmark ~",
    "*": r"\times \cdot \ast",
    "/": r"\div",
    "≤": r"\le \leq \leqslant <= ⩽",
    "≥": r"\ge \geq \geqslant >= ⩾",
    "≠": r"\ne \neq",
    "≈": r"\approx \simeq \sim \thickapprox \doteq",
    "<": r"\lt",
    ">": r"\gt",
    ":": r"\colon",
    "|": r"\vert \lvert \rvert \mid",
    "(": r"\langle",
    ")": r"\rangle",
    "[": r"\lbrack",
    "]": r"\rbrack",
    "%": r"\% \percent",
    "°": r"\degree \textdegree",
    "€": r"\euro",
    "£": r"\pounds",
    "...": r"\ldots \dots \cdots",
    " or ": r"\lor \vee",
    " and ": r"\land \wedge",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    r"\frac": r"\dfrac \tfrac \cfrac \nicefrac \sfrac",
    r"\binom": r"\dbinom \tbinom",
    r"\overline": r"\bar",
    r"\emptyset": r"\varnothing",
    r"\setminus": r"\backslash",
    r"\epsilon": r"\varepsilon",
    r"\phi": r"\varphi",
    r"\pi": r"\uppi",
    r"\mu": r"\upmu \textmu",
    r"\text{i}": r"\imath",
}
_RESPELLED = {spelling: usual for usual, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_RESPELLED[r"\ "] = " "
_TOKEN = lazy_pattern(r"\\(?:[A-Za-z]+|.)|[<>]=|[~⩽⩾]")

_RAISED = lazy_pattern("[⁰¹²³⁴-⁹⁺⁻ⁿ]+")
_LOWERED = lazy_pattern("[₀-₉]+")
_ONE_SIGN_FRACTION = lazy_pattern("[¼-¾⅐-⅞]")
_OVERLINED = lazy_pattern("(?:\\d[\u0304\u0305])+")
_DOLLARS = lazy_pattern(r"(?<!\\)\$")
_EMPHASIS = lazy_pattern(r"(?<![\w)}])\*\*|\*\*(?![\w({-])|`")
_UPRIGHT_SWITCH = lazy_pattern(r"\{ ?\\rm\b ?|\\rm ?\{")
_TEXT = lazy_pattern(r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mathrm|mbox|hbox|operatorname|emph|unit|si) ?\{")
# The vowel signs of Indic scripts and Thai are no letters to `re`.
_WORD = lazy_pattern(r"\\(?:begin|end|text|mathbb)\{[^{}]+\}|\\[A-Za-z]+|((?:[^\W\d_]|(?!\d)[\u0900-\u0e7f])+)")
_ALIGNED = lazy_pattern(r"\\begin\{(align(?:ed)?|gather(?:ed)?|equation|eqnarray)\*?\}(.*?)\\end\{\1\*?\}")
_MERIDIEM = lazy_pattern(r"(?<![A-Za-z\\])([AaPp])\. ?([Mm])\b\.?")
# Before a bracket or a number, "min" and "sec" are functions. Elsewhere they are minutes and seconds.
_ALSO_WORDS = {"min", "max", "sec", "floor", "abs"}
_NAMED = {name: rf"\{name} " for name in (*FUNCTIONS, *GREEK, "sqrt", "infty") if name not in ("mu", "nu", "xi", "psi")}
_NAMED |= {"Pi": r"\pi ", "infinity": r"\infty ", "inf": r"\infty ", "cbrt": r"\sqrt[3]", "percent": "%"}
_NAMED |= {"pct": "%", "percentage": "%"}
_NAMED |= {"or": r"\or ", "and": r"\and "}

_GROUPED = lazy_pattern(r"(?<![\d.^_])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)|\\[{}]|[()\[\]{}]")
_REPEATING = lazy_pattern(
    r"(?<!\d)(\d{0,999})\.(\d{0,999}) ?(?:\\overline ?(?:\{ ?(\d{1,999}) ?\}|(\d))|\((\d{1,999})\)"
    r"|\\dot ?\{?(\d)(?:(?<=\{\d)\})?(?:(\d{0,999})\\dot ?(?:\{(\d)\}|(\d)))?)"
)
_TRAILING_OFF = lazy_pattern(r"(?<!\d)(\d*)\.(\d{1,60}) ?\.\.\.")
_PERIOD = lazy_pattern(r"(\d*?)(?:(\d)\2\2+|(?!(\d)\3+$)(\d{2,}?)\4+)")
_REWRITES = [
    (lazy_pattern(pattern), replacement)
    for pattern, replacement in (
        (r"(?:\{ ?\})?\^ ?(?:\{ ?(?:\\circ|°|o) ?\}|\\circ(?![a-z])|°)", "°"),
        (r"(?<=\d) ?(?:\^\{?)?(?:\\text\{)?(?:st|nd|rd|th)\}{0,2}$", ""),
        (r"\*\*", "^"),
        (r"(?<![\w.^])(?<!frac )(?<!sqrt )([1-9]\d{0,2})((?: \d{3})+)(?![\d/])", lambda n: n[0].replace(" ", "")),
        (r"(?<![\d.^/_])(\d+) (\d+)/(\d+)(?![\d.^])", r"\1\\frac{\2}{\3}"),
        (r"(?<![\w.^/}])(?<![a-z] )(\d+)/(\d+) (?=[A-Za-z(]|\\(?:pi|sqrt))", r"(\1/\2) "),
        (r"(?<=[A-Za-z])(\^(?:\w|\{[^{}]*\}))(_(?:\w|\{[^{}]*\}))", r"\2\1"),
        (r"(?<=\d) x (?=10\^)", "*"),
        (r"(?:\{|^)([^{}]*)\\over(?![a-z])([^{}]*)(?:\}|$)", r"{\\frac{\1}{\2}}"),
        (r"(?:\{|^)([^{}]*)\\choose(?![a-z])([^{}]*)(?:\}|$)", r"{\\binom{\1}{\2}}"),
    )
]


def normalize(formula: str) -> str:
    """Return the formula in the one notation that the other files of this package read."""
    text = " ".join(formula.split())
    if not text.isascii():
        text = _from_unicode(text)
    text = re.sub(r"\\[A-Za-z]+(?=\$|\\!)", r"\g<0> ", text)
    # A lone dollar sign is money, and a pair of them is a delimiter.
    text = _DOLLARS.sub(r"\\$" if len(_DOLLARS.findall(text)) % 2 else "", _EMPHASIS.sub("", text))
    text = re.sub(r"(?<=\d),\\! ?(?=\d{3})", "", _UPRIGHT_SWITCH.sub(r"\\text{", text))
    if r"\begin" not in text:  # Only a table has rows, so two backslashes were escaped once too often.
        text = re.sub(r"\\\\(?=[a-z]{2})", r"\\", text)
    text = _ALIGNED.sub(_on_one_line, text).replace(" != ", "≠").replace("per cent", "percent")
    text = re.sub(
        r"\\(?:left|right)\.|\\(?:hspace|[hv]?phantom)\{[^{}]*\}|\\rm\b|(?<=\\\\)\[\w+\]", " ", undecorated(text)
    )
    text = _TOKEN.sub(lambda token: _RESPELLED.get(token[0], token[0]), text)
    text = _WORD.sub(_as_command, _mark_words(_MERIDIEM.sub(r"\1\2", text)))
    text = _plain_numbers(" ".join(text.split())).rstrip(". ")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _from_unicode(text: str) -> str:
    def plain(signs: re.Match[str]) -> str:
        return unicodedata.normalize("NFKC", signs[0])

    text = _RAISED.sub(lambda power: f"^{{{plain(power)}}}", text)
    text = _LOWERED.sub(lambda index: f"_{{{plain(index)}}}", text)
    text = _ONE_SIGN_FRACTION.sub(lambda sign: r"\frac{" + plain(sign).replace("\u2044", "}{") + "}", text)
    text = _OVERLINED.sub(lambda digits: rf"\overline{{{digits[0][::2]}}}", text)
    return unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS).translate(_COMMANDS)


def _on_one_line(aligned: re.Match[str]) -> str:
    """A row that begins with an equals sign continues the one above. Other rows make a list."""
    rows = (row.strip(" ,.") for row in aligned[2].replace("&", "").split("\\\\"))
    return "".join(row if row.startswith(("=", r"\approx")) else f", {row}" for row in rows if row).lstrip(", ")


def _mark_words(text: str) -> str:
    r"""Take apart what is set as text, so that `\text{5 m/s}` is `5 \text{m}/\text{s}`."""
    for found in reversed(list(_TEXT.finditer(text))):
        if (end := closing_brace(text, found.end())) is not None:
            inside = _WORD.sub(lambda word: rf"\text{{{word[1]}}}" if word[1] else word[0], text[found.end() : end])
            is_script = text.endswith(("^", "_"), 0, found.start())
            text = text[: found.start()] + (f"{{{inside}}}" if is_script else inside) + text[end + 1 :]
    return text


def _as_command(token: re.Match[str]) -> str:
    """Give a name such as `pi` its backslash, and mark a word that is not in Latin letters as text."""
    word = token[1] or token[0].removeprefix(r"\text{").removesuffix("}")
    has_argument = re.match(r" ?(?:\(|\\theta|x\b)", token.string[token.end() : token.end() + 8])
    if word in _NAMED and (has_argument or word not in _ALSO_WORDS):
        return _NAMED[word]
    return token[0] if word.isascii() else rf"\text{{{word}}}"


def _plain_numbers(text: str) -> str:
    """Remove thousands separators, and write a repeating decimal as a fraction."""
    text = re.sub(r"(?:\\overline\{\d\}){2,}", lambda bars: "(" + re.sub(r"\D", "", bars[0]) + ")", text)
    text = re.sub(r"(?<=\d)\{\.\}", ".", text)
    text = re.sub(r"(?<!\d)0\{,\}(?=\d)", "0.", text)
    text = re.sub(r"(?<=\d)\{,\}(?=\d)", ".", re.sub(r"(?<=\d)\{,\} ?(?=\d{3}(?!\d))", "", text))
    opened: list[str] = []

    def ungrouped(found: re.Match[str]) -> str:
        if found[0] in ("(", "[", "{", r"\{"):
            opened.append(found[0])
        elif not found[0][0].isdigit():
            del opened[-1:]
        elif opened[-1:] in ([], ["{"]) or ",0" in found[0]:  # In brackets, (1,200) is a pair.
            return found[0].replace(",", "")
        return found[0]

    text = _TRAILING_OFF.sub(_with_period_marked, _GROUPED.sub(ungrouped, text))
    return _REPEATING.sub(_as_fraction, text)


def _with_period_marked(decimal: re.Match[str]) -> str:
    """Put a decimal's repeating digits in brackets: 0.1666... repeats its 6, while 3.1415... is only cut short."""
    found = _PERIOD.fullmatch(decimal[2])
    return f"{decimal[1]}.{found[1]}({found[2] or found[4]})" if found else f"{decimal[1]}.{decimal[2]}"


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, *rest = decimal.groups("")
    period = "".join(rest)
    numerator = int(whole + fixed + period) - int(whole + fixed or "0")
    return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"
