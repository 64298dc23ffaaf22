"""Reads which option a phrase names: by its letter, by its text, or by both, as in "E. coli (option B)".

Whether the reply also chooses that option is for evidence.py to say.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from owed_runner.grading.extractors.choice.sentences import CLOSING, FULL_STOP, NEAR, sentence_end
from owed_runner.grading.extractors.choice.vocabulary import IN_A_WORD, OTHER_ALPHABETS, SPECIES, any_word
from owed_runner.grading.markup import plain_text
from owed_runner.grading.patterns import lazy_pattern

NO_SINGLE_OPTION = ""
"""Stands for the letter where a phrase names several options, or one that the task doesn't have."""
LETTER = (
    rf"(?<![{IN_A_WORD}\d\\])(?:[A-Z]|[a-z](?!\()|(?<![\u0e00-\u0e7f])[{''.join(OTHER_ALPHABETS)}](?![\u0e00-\u0e7f]))"
    rf"(?![{IN_A_WORD}\d^+#\u00b2\u00b3\u2080-\u2089]|['_-][A-Za-z\d{{]|(?<![A-J])\.\w|\.[A-Za-z]\b"
    r"|\u2013[A-Z]| ?[=\u2227-\u222a\u2260-\u228b])"
)
"""A letter that is no part of a word, of "I'm", "e.g." or "X-ray", and no variable as in "C = 5" or "f(x)"."""
_LAST_USUAL_LETTER = "J"
_PLACEHOLDERS = "XYZ"
_MOST_WORDS_IN_A_NAME = 4

_OPTION, _OR = any_word("option"), any_word("or_")
_FINAL_VERB = rf"(?![ -~]){any_word('is_')}"
_LETTER = lazy_pattern(rf"({LETTER})(?: ?{CLOSING}){{0,4}}")
_LEAD_IN = lazy_pattern(
    # Punctuation, arrows and bullets, but no sign of a number.
    r"[\s:=(\[{<>\"'*$|~,\u2013\u2014\u2022\u2026\u2190-\u21ff\u25a0-\u25ff\u27f0-\u27ff\u3001\u3008-\u3011]"
    r"|[-+](?=[ >A-Z])|\.\.\.|(?<=\n)1\. |(?<=:)[a-z_]{4,30}:|\\(?:boxed|fbox|left|mathbb|[Rr]ightarrow|to)\b"
    # "Option B", Portuguese "a letra B", and "not A but B".
    rf"|(?P<noun>{_OPTION}|options\b|answer(?= [A-J]\b))|(?P<article>a(?= (?:[A-J]\b|{_OPTION})))"
    r"|not \(?[A-J]\)?,? but\b|actually\b"
    rf"|(?!I\b(?! [a-z])){any_word('filler', 'therefore', 'right', 'answer', 'choose', 'is_')}"
)
_LABEL_END = lazy_pattern(r"(?:(?<!\))\.|:)? ?(?:[-\u2013\u2014] |\()?")
_PHRASE_END = lazy_pattern(
    rf"{CLOSING}{{0,4}} ?(?:\Z|[\n\u3002\u0964(<\u2013\u2014]|[.;:!?](?!\d)|,(?! ?\d)|- "
    rf"|{_OR}|(?:because|since|which|as|is)\b|{_FINAL_VERB})"
)

# What follows a bare letter shows whether it is one. "A" and "I" are also words, so less can follow them.
_REST_OF_A_NAME = lazy_pattern(rf"\. ?(?:[A-Z]\. (?!{SPECIES})|(?:{SPECIES})\b)")
_A_WORD = lazy_pattern(r" [A-Za-z\d\u00c0-\u052f]")
_CAN_FOLLOW_A_LETTER = lazy_pattern(
    r" (?:[A-Z\d]|(?:comes|fits|satisfies|meets)\b"
    rf"|{any_word('because', 'or_', 'is_', 'wrong', 'therefore', 'right', 'matches', 'wait', 'filler')})"
)
_CAN_FOLLOW_A_OR_I = lazy_pattern(
    r" (?:because|since|as|is|for|which|based|due|with|or|and|comes|given th\w+|the (?:correct|right|best|answer))\b"
    rf"| {any_word('because', 'is_', 'or_', english=False)}"
)

# A second option is offered at once, as in "A or B", or after the first one's text, as in "A. Paris or B. Rome".
_JOINED = lazy_pattern(
    rf"{CLOSING}{{0,3}}(?:(?P<word>,? ?\(?{_OR}(?: (?:maybe|perhaps|possibly|else|also))?"
    r"|,? (?:maybe|perhaps|possibly)\b|,? (?:but|though|although) (?:it )?(?:could|might|may) (?:also )?be\b)"
    r"| ?[,/&;])"
)
_LATER_ALTERNATIVE = lazy_pattern(
    r" (?:and|or(?: \S+){0,3}?) (?:(?:option )?\(?(?P<letter>[A-J])(?:\)|\.(?= \w))|option [A-J]\b)"
    r"(?! \w* ?(?:is|are)\b)"
)
_BEGINS_A_CLAUSE = lazy_pattern(rf" (?!{_OR}|because\b|are\b)[a-z]|{_FINAL_VERB}\w| ?{any_word('wrong')}")

_APPOSITION = lazy_pattern(
    # ", so option C", "(C)" or ", which is C", and then the end of the clause.
    rf"(?:(?:[(\[,:=\u2192\u2013\u2014]|- |{any_word('matches', 'therefore')})[ ,]{{0,2}}"
    rf"(?:{any_word('filler')} ?){{0,2}}(?P<noun>{any_word('option', 'answer')}) ?\(?"
    r"|(?<![A-Za-z\d)])[(\[](?=.[)\]])"
    r"|(?:,? (?:which is|i\.e\.,?|that is,?|namely)| [-\u2013\u2014\u2192]) )"
    rf"(?P<letter>(?![a-z]){LETTER}){CLOSING}{{0,3}}(?= ?(?:\Z|[,;]|{FULL_STOP}|{_OR}|because\b|{_FINAL_VERB}))"
)
ANOTHER_TOPIC = lazy_pattern(
    rf"{any_word('wrong')}|;|\b(?:unlike|except|than|instead|but|while|whereas|because|since|versus|vs|unclear|between)\b"
)
_CONTRAST = lazy_pattern(
    rf"(?:\A|[,;] |\b(?:and|but|\w+ly) ){any_word('wrong')}"
    r"|\b(?:unlike|except|rather than|instead|anything but|between)\b"
)


class Mention(NamedTuple):
    """Where a reply names an option."""

    letter: str
    start: int
    end: int
    is_marked: bool = False
    """Whether it has what can only be an option's letter, as in "(B)", "B)" or "option B"."""
    has_text: bool = False
    """Whether it gives the option's text, with or without the letter."""
    follows_a_value: bool = False
    """Whether the phrase begins with something else, as in "Paris (C)"."""


def normalised(text: str) -> str:
    """The form in which replies and options are compared: plain text, with straight quotes and single spaces."""
    text = unicodedata.normalize("NFC", plain_text(text))
    text = re.sub("[\u201c\u201d\u201e\u00ab\u00bb]", '"', re.sub("[\u2018\u2019]", "'", text))
    return "\n".join(" ".join(line.split()) for line in text.split("\n") if not re.fullmatch(r"```\w*", line)).strip()


class Options:
    """A task's options. Where they are unknown, any letter may be one, except a placeholder such as X."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.letters = ascii_uppercase[: len(texts)] or ascii_uppercase.removesuffix(_PLACEHOLDERS)
        self._last_usual = max(_LAST_USUAL_LETTER, self.letters[-1] if texts else "")
        self._written = dict(zip(self.letters, texts, strict=False))
        self._forms: list[tuple[str, str]] = []
        for letter, text in self._written.items():
            plain = normalised(text).replace("\n", " ").rstrip(".\u3002")
            self._forms += [(letter, form) for form in {plain, re.sub(r"\A(?:[Tt]he|[Aa]n|a) ", "", plain)} if form]

    def is_unusual(self, letter: str) -> bool:
        """Whether a letter lies so far down the alphabet that it is likelier a symbol or an initial."""
        return letter > self._last_usual

    def by_text_at(self, text: str, start: int, label: str = "") -> Mention | None:
        """The option whose text is the whole phrase at `start`. Its article may be left out.

        The longest wins. Case decides only between options that differ in nothing else, as genotypes do. Of
        options with the same text, the one with the `label` before that text is meant.
        """
        found = [
            (len(option), text.startswith(option, start), letter)
            for letter, option in self._forms
            if text[start : start + len(option)].lower() == option.lower()
            and _PHRASE_END.match(text, start + len(option))
        ]
        if not found:
            return None
        best = max(found)[:2]
        letters = [letter for length, is_exact, letter in found if (length, is_exact) == best]
        are_copies = len({self._written[letter] for letter in letters}) == 1
        letter = label if label in letters else letters[0] if are_copies else NO_SINGLE_OPTION
        return Mention(letter, start, start + best[0], has_text=True)


def option_named(text: str, start: int, options: Options) -> Mention | None:
    """Read the phrase that begins at `start`, up to the end of its sentence."""
    mention: Mention | None
    if first := option_at(text, start, options):
        after = _apposition(text, first.end, options, ANOTHER_TOPIC)
        mention = _reconciled(text, first, after, options) if after else first
    else:
        phrase = text[start : start + NEAR]
        mention = _apposition(text, start + len(phrase) - len(phrase.lstrip(":\n ")), options, _CONTRAST)
    if mention and (end := _second_option(text, mention, options) or (first and _second_option(text, first, options))):
        return mention._replace(letter=NO_SINGLE_OPTION, end=end)
    return mention


def option_at(text: str, start: int, options: Options) -> Mention | None:
    """The option that is named at `start`, or after some punctuation and words that say nothing."""
    for at, follows_noun in _phrase_starts(text, start):
        by_letter, by_text = _by_letter_at(text, at, follows_noun, options), options.by_text_at(text, at)
        # Where the options are themselves letters, such as blood groups, a letter is read as the label.
        if by_text and not (by_letter and by_letter.letter and by_letter.end >= by_text.end):
            return by_text
        if by_letter:
            return by_letter
    return None


def is_abbreviation(text: str, mention: Mention) -> bool:
    """Whether a letter in brackets is the initial of the word before it, as in "adenine (A)"."""
    words = text[max(0, mention.start - NEAR) : mention.start].rstrip("( ").split()
    return bool(words) and words[-1][0].upper() == mention.letter


def _phrase_starts(text: str, start: int) -> Iterator[tuple[int, bool]]:
    """Each place at which the phrase may really begin, and whether a word like "option" has come before it."""
    follows_noun, limit = False, start + NEAR // 3
    while start < limit:
        lead_in = _LEAD_IN.match(text, start)
        if not (lead_in and (lead_in["article"] or lead_in[0].isspace())):
            yield start, follows_noun
        if not lead_in:
            return
        start, follows_noun = lead_in.end(), follows_noun or bool(lead_in["noun"])


def _by_letter_at(text: str, start: int, follows_noun: bool, options: Options) -> Mention | None:
    """Read a letter, with the option's text if that follows it."""
    if not (found := _LETTER.match(text, start)):
        return None
    letter = OTHER_ALPHABETS.get(found[1], found[1].upper())
    is_marked = (follows_noun and not found[1].islower()) or found[0][1:2] in (")", "]")
    gap = _LABEL_END.match(text, found.end())
    by_text = options.by_text_at(text, gap.end(), letter) if gap and gap[0] else None
    if by_text and by_text.letter == letter:
        return Mention(letter, start, by_text.end, is_marked=True, has_text=True)
    is_placeholder = letter in _PLACEHOLDERS and letter not in options.letters
    if is_placeholder or (not is_marked and _is_a_word(found, options.is_unusual(letter))):
        return None
    if by_text and re.match(r"\)?\.?(?:\n|\Z)", text[by_text.end : by_text.end + 3]):  # It has another option's text.
        return Mention(NO_SINGLE_OPTION, start, by_text.end, is_marked, has_text=True)
    return Mention(letter if letter in options.letters else NO_SINGLE_OPTION, start, found.end(), is_marked)


def _is_a_word(letter: re.Match[str], is_unusual: bool) -> bool:
    """Whether a bare letter is really a word or part of a name: "a car", "I think", "B cells", "E. coli", or x."""
    text, written, end = letter.string, letter[1], letter.end()
    is_initial = text.startswith(". ", end)
    if _REST_OF_A_NAME.match(text, end) or (is_unusual and (written.islower() or is_initial)):
        return True
    if letter[0] != written or not _A_WORD.match(text, end):
        return False
    may_be_a_word = is_unusual or written not in "BCDEFGHJKLMNOPQRSTUVWYZ"
    return not (_CAN_FOLLOW_A_OR_I if may_be_a_word else _CAN_FOLLOW_A_LETTER).match(text, end)


def _apposition(text: str, start: int, options: Options, barrier: re.Pattern[str]) -> Mention | None:
    """The letter that the sentence puts after a value, as in "Paris (C)" or "3/8, which is option A".

    A value may have any words in it if "(option A)" follows. Otherwise it can't turn to another topic on the way.
    """
    found = _APPOSITION.search(text, start, sentence_end(text, start) + 1)
    if not found:
        return None
    barrier = barrier if found["noun"] and found[0].startswith("(") else ANOTHER_TOPIC
    if barrier.search(text[start : found.start()]):
        return None
    letter = OTHER_ALPHABETS.get(found["letter"], found["letter"])
    if letter in options.letters and not options.is_unusual(letter):
        return Mention(letter, found.start(), found.end(), bool(found["noun"]), follows_a_value=True)
    return Mention(NO_SINGLE_OPTION, found.start(), found.end(), True, follows_a_value=True) if found["noun"] else None


def _reconciled(text: str, first: Mention, after: Mention, options: Options) -> Mention:
    """Settle a phrase that names an option at its start, and has a letter after that."""
    between = text[first.end : after.start].split()
    if first.letter == after.letter:
        return first if between else first._replace(end=after.end)
    as_text = options.by_text_at(text, first.start, after.letter)
    if as_text and as_text.letter == after.letter:
        return after
    is_bare = not (first.is_marked or first.has_text)
    is_a_symbol = not first.has_text and options.is_unusual(text[first.start])  # Any lower-case letter may be a symbol.
    if after.is_marked and (is_a_symbol or (is_bare and 0 < len(between) <= _MOST_WORDS_IN_A_NAME)):
        return after
    if is_abbreviation(text, after) or len(between) > _MOST_WORDS_IN_A_NAME:
        return first
    if is_bare and re.fullmatch(r"\. [a-z]+", " ".join(between)):  # "C. diphtheriae (B)"
        return after
    is_aside = not after.is_marked and (between or first.is_marked)
    return first if is_aside else after._replace(letter=NO_SINGLE_OPTION)


def _second_option(text: str, first: Mention, options: Options) -> int | None:
    """If the reply goes on to offer another option as well, return where that ends."""
    joined = _JOINED.match(text, first.end)
    if joined and (second := option_at(text, joined.end(), options)) and second.letter != first.letter:
        lead_in = text[joined.end() : second.start]
        is_joined = "\n" not in lead_in and (joined["word"] or not lead_in.strip(" (["))
        if is_joined and (" or" in joined[0] or not _BEGINS_A_CLAUSE.match(text, second.end)):
            return second.end
    later = _LATER_ALTERNATIVE.search(
        text, first.end, min(sentence_end(text, first.end + 1) + 3, first.end + NEAR // 2)
    )
    if later and later["letter"] != first.letter and not ANOTHER_TOPIC.search(text, first.end, later.end()):
        return None if "\n" in text[first.end : later.end()] else later.end()
    return None
