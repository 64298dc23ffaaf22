"""Finds the answer in a whole reply that has no box.

It is the first formula after the last "the answer is", or else the reply's last formula. A formula is taken whole, with
its unit and with any word that changes its value, so that neither `6π` nor "less than 6" is read as 6.
"""

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

from owed_runner.grading.markup import plain_characters, without_html, without_markdown
from owed_runner.grading.math.notation import FUNCTIONS, GREEK
from owed_runner.grading.math.quantity import CHANGES_THE_VALUE, SHORT_WORDS, is_word, quantity
from owed_runner.grading.patterns import lazy_pattern

_CUE = lazy_pattern(
    r"(?im)\banswer\b(?![^{}\n]{0,80}\})(?:(?: to [^.,\n:=$\d]{1,40}?|,? \w+,?)? (?:is|are|be)\b:?|[* ]*[:=]|[* ]*$)"
    r"|答案[是为:]+|^####(?= ?-?[\d,.]+$)"
)
_DELIMITED = (
    r"\\begin\{(?P<name>\w+\*?)\}.+?\\end\{(?P=name)\}|\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)"
    r"|(?<![\\\d])\$(?:(?:\\.|[^$\n\\])+?(?<! )| [^$\n]+ )\$(?!\d)"
)
_CHINESE = "\u3000-\u9fff\uff00-\uffef"
_TOKEN = lazy_pattern(
    rf"(?s)(?P<delimited>{_DELIMITED})|\n|[{_CHINESE}]+|(?:\\text\w*\{{[^{{}}]*\}}|(?!\\[(\[])[^\s{_CHINESE}])+"
)
_QUOTES_AND_BULLETS = lazy_pattern(r"[\"“”]|(?<=\n) *(?:[-*•]|\d+[.)]) +")
_OUT_OF = lazy_pattern(r"(?<=\d) (?:out of |in (?=\d+[.,]))(?=\d)")
_A_RATE = lazy_pattern(r"\ban?(?= (?:second|minute|hour|day|week|month|year)\b)")
_HYPHENATED = lazy_pattern(r"(?<=\d)-(?=([a-z]{3,})\b)")
_MATHEMATICAL = lazy_pattern(
    r"[\d\\π∞√∛¼-¾⅐-⅞²³^]|\w[+*=<>]\w|^\(?(?:pi|sqrt)\b|^[A-Za-z][-/][A-Za-z]$|\|[A-Za-z]+\||^[a-z]\([a-z]\)"
)
_OPERATOR = lazy_pattern(r"[-+−–*/×·÷^=<>≤≥≠≈±%°\u222a∈]+|[<>]=")
_MAY_BE_A_PRODUCT = lazy_pattern(
    r"(?!(?i:pm)$|[A-Z]+s$)(?:[a-z]{4,6}|[a-d]{2,3}|a?[w-z]{2,3}|a[xz]|(?i:[b-df-hj-np-tv-xz]{2,4}))"
)
_SENTENCE_END = lazy_pattern(r"(?<!\.\.)[.?:]$|(?<![\d)])!$")
_ENDS_A_UNIT = (SHORT_WORDS - {"per"}) | {"but", "for", "from", "with", "when", "which", "that", "because", "since"}
_ENDS_A_UNIT |= {"after", "before", "than", "was", "were", "will", "has", "have", "each", "then", "over", "while", "a"}
_OPENS_A_CLAUSE = {"when", "if", "since", "because", "for", "at", "with", "as", "given", "after", "in"}
_SIGN_WORDS = {"minus": "-", "negative": "-", "plus": "+", "times": "*", "over": "/", "equals": "="}
_LONGEST_UNIT = 4
_MOST_CUES = 4


class _Token(NamedTuple):
    text: str
    """Without the punctuation that follows it."""
    kind: str
    """`formula`, `operator`, `letter` or `word`."""
    stop: str
    """The comma or full stop that follows it, if any."""


def is_sentence(text: str) -> bool:
    """Whether it is surely a reply, and not what an extractor took from one."""
    return bool(re.match(r"[A-Z][a-z]*,? .*[.!]$", text, re.DOTALL) or _CUE.search(text))


@lru_cache(maxsize=1024)
def answer_in(reply: str) -> str:
    """Return the formula that the reply gives as its answer. With none, the answer is all of it, as with "east"."""
    reply = without_markdown(plain_characters(without_html(reply)))
    reply = _A_RATE.sub("per", _OUT_OF.sub("/", _QUOTES_AND_BULLETS.sub("", reply)))
    reply = _HYPHENATED.sub(lambda dash: " " if is_word(dash[1]) and dash[1] not in FUNCTIONS else "-", reply)
    for cue in list(_CUE.finditer(reply))[: -_MOST_CUES - 1 : -1]:
        if stated := _stated(_tokens(reply[cue.end() :].lstrip())):
            return stated
    spans = _spans(tokens := _tokens(reply))
    if not spans:
        return reply
    last = _formula(tokens, *spans[-1])
    if len(spans) > 1 and _is_subject(tokens, spans[-2][1]) and re.fullmatch(r"\W*[a-z]\W*", last):
        return _formula(tokens, *spans[-2])  # As in "8 is the largest $n$".
    return last


def _stated(tokens: list[_Token]) -> str | None:
    """Return the answer that these tokens begin with, if they do. In "the area of $ABC$ is 5" it is the 5."""
    tokens = tokens[: next((position + 1 for position, token in enumerate(tokens) if token.stop == "."), None)]
    if not (spans := _spans(tokens)):
        is_name = len(tokens) <= 3 and all(token.text not in _ENDS_A_UNIT for token in tokens[:-1])
        return " ".join(token.text for token in tokens) if is_name else None
    for start, end in spans:
        is_announced = start <= 2 or tokens[start - 1].text in ("is", "are")
        if is_announced and not (_is_subject(tokens, end) and spans[1:]):
            return _formula(tokens, start, end)
    return None


def _is_subject(tokens: list[_Token], end: int) -> bool:
    return not tokens[end - 1].stop and end < len(tokens) and tokens[end].text in ("is", "are")


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    for found in _TOKEN.finditer(text):
        word = _SENTENCE_END.sub("", found[0]).rstrip(",;\n")
        stop = "" if word == found[0] else "," if found[0][-1] in ",;" else "."
        if not word:
            tokens[-1:] = [token._replace(stop=stop) for token in tokens[-1:]]
            continue
        is_letter = re.fullmatch(r"\(?-?[A-Za-z]\)?", word) or word in (*FUNCTIONS, *GREEK) or _is_product(word)
        kind = "letter" if is_letter else "word"
        if _OPERATOR.fullmatch(word):
            kind = "operator"
        elif found["delimited"] or _MATHEMATICAL.search(word):
            kind = "formula"
        tokens.append(_Token(word, kind, stop))
    return [
        token._replace(kind="letter") if token.kind == "word" and _is_operand(tokens, position) else token
        for position, token in enumerate(tokens)
    ]


def _is_operand(tokens: list[_Token], position: int) -> bool:
    """Whether what looks like a word is part of a formula, as in "AB - 1" and "5 + tax"."""
    pairs = itertools.pairwise(tokens[max(0, position - 1) : position + 2])
    signs = {token.text for pair in pairs if not pair[0].stop for token in pair if token.kind == "operator"}
    word = tokens[position].text
    return bool(signs & set("+*/×^") and word not in SHORT_WORDS) or bool(signs - set("%°") and not is_word(word))


def _is_product(letters: str) -> bool:
    """Whether they are variables such as ab or mgh, and neither a word nor a unit."""
    if not _MAY_BE_A_PRODUCT.fullmatch(letters):
        return False
    return not is_word(letters) and not quantity(f"1 {letters}").unit


def _spans(tokens: list[_Token]) -> list[tuple[int, int]]:
    """Return where each formula starts and ends, with its unit."""
    spans, start = [], 0
    while start < len(tokens):
        end = start + 1
        if tokens[start].kind != "word":
            while (step := _continuation(tokens, end)) and not _ends_a_clause(tokens, start, end):
                end += step
        kinds = {token.kind for token in tokens[start:end]}
        if "formula" in kinds or {"letter", "operator"} <= kinds:
            if start + 1 < end < len(tokens) and tokens[end - 1].text in "-–":  # A word follows, so it is a dash.
                end -= 1
            if re.search(r"\d|pi|[π¼-¾⅐-⅞]", "".join(token.text for token in tokens[start:end])):
                end = _end_of_unit(tokens, end)
            spans.append((start, end))
        start = end
    return spans


def _ends_a_clause(tokens: list[_Token], start: int, end: int) -> bool:
    """Whether a comma after these tokens is the sentence's, as in "when t = 2, x = 5", and not that of a list."""
    if tokens[end - 1].stop != ",":
        return False
    text = "".join(token.text for token in tokens[start:end])
    if len(re.findall(r"[(\[{]", text)) > len(re.findall(r"[)\]}]", text)):
        return False
    is_subordinate = start > 0 and tokens[start - 1].text.lower() in _OPENS_A_CLAUSE
    return is_subordinate or ("=" in text and tokens[end].text == "and")


def _continuation(tokens: list[_Token], position: int) -> int:
    """How many tokens from this position on still belong to the formula before it."""
    last, ahead = tokens[position - 1], tokens[position : position + 3]
    if last.stop == "." or not ahead:
        return 0
    if ahead[0].kind == "word":
        is_unfinished = last.kind == "operator" and last.text not in "%°"
        joins = is_unfinished or ahead[0].text in ("or", "and", "to", *_SIGN_WORDS)
        goes_on = not ahead[0].stop and any(token.kind != "word" and token.text != "a" for token in ahead[1:2])
        return 2 if joins and goes_on else 0
    is_first = position == 1 or tokens[position - 2].kind == "word" or tokens[position - 2].stop == "."
    if last.text in ("a", "A", "I") and is_first and ahead[0].kind != "operator":  # These are English words too.
        return 0
    is_english = ahead[0].text in ("a", "I") and (last.stop or any(token.kind == "word" for token in ahead[1:2]))
    return 0 if is_english else 1


def _end_of_unit(tokens: list[_Token], start: int) -> int:
    end = start
    while end < min(len(tokens), start + _LONGEST_UNIT) and not tokens[end - 1].stop:
        word, phrase = tokens[end].text, " ".join(token.text for token in tokens[end : end + 3])
        if re.match(r"or (?:more|less|fewer|so)|and an? (?:half|third|quarter)|to the (?:power|\w+th)", phrase):
            return min(end + 3, len(tokens))
        is_unit = (
            (word.isalpha() and is_word(word))
            or quantity(f"1 {word}").unit
            or re.fullmatch(r"(?i)[ap]\.?m|o'clock", word)
        )
        is_inches = word == "in" and (tokens[end].stop or end + 1 == len(tokens))
        if (word.lower() in _ENDS_A_UNIT and not is_inches) or not (is_unit or not word.isascii()):
            break
        end += 1
    return end


def _formula(tokens: list[_Token], start: int, end: int) -> str:
    """Put the tokens together, behind any words before them that change their value, such as "less than"."""
    before = [token.text.lower() for token in tokens[max(0, start - 2) : start] if not tokens[start - 1].stop]
    if before[-1:] not in (["of"], ["by"]):
        before = before[-1:]
    changers = before if CHANGES_THE_VALUE.search(" ".join(before)) else []
    words = [*changers, *(_inside(token.text) + token.stop.strip(".") for token in tokens[start:end])]
    text = " ".join(_SIGN_WORDS.get(word, word) for word in words).rstrip(",*")
    text = re.sub(r"^(-?\d+),(\d\d?)(?= ?(?:[€%]|[A-Za-z]{2}))", r"\1.\2", text)  # With a unit, 12,50 is no list.
    # A bracket of the sentence, as in "(that is, 5)", is not the formula's.
    return text.removesuffix(")") if text.count(")") > text.count("(") + text.count("[") else text


def _inside(token: str) -> str:
    """Take off the dollar signs that are delimiters, so that they can't be taken for money."""
    return token.strip("$") if re.fullmatch(r"(?s)\$.+[^\\]\$|\$.\$", token) else token
