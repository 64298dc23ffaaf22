"""Finds the sentences in which a reply may choose an option, and says what each is worth.

A statement ranks high only if all the words around it are known to leave it firm. So a remark that is worded in an
unforeseen way, such as "in older books the answer is C", still ranks below the reply's own answer.
"""

import re
from collections.abc import Iterator
from itertools import islice

from owed_runner.grading.extractors.choice.candidates import Candidate, Rank, weighed
from owed_runner.grading.extractors.choice.lines import SURVEY, opens_a_list
from owed_runner.grading.extractors.choice.mentions import (
    ANOTHER_TOPIC,
    LETTER,
    NO_SINGLE_OPTION,
    Mention,
    Options,
    is_abbreviation,
    option_at,
    option_named,
)
from owed_runner.grading.extractors.choice.sentences import (
    CLAUSE_START,
    FULL_STOP,
    NEAR,
    WRONG,
    cues_in,
    ends_a_sentence,
    is_firm,
    last_clause,
    sentence_before,
    sentence_end,
    since_conclusion,
)
from owed_runner.grading.extractors.choice.vocabulary import any_word
from owed_runner.grading.patterns import lazy_pattern

_ANSWER, _OPTION, _RIGHT, _IS = any_word("answer"), any_word("option"), any_word("right"), any_word("is_")
_A_LETTER = lazy_pattern(rf"(?![a-zI]){LETTER}")

# Statements: a box, or a word for the answer that a verb or a colon links to an option.
_BOX = lazy_pattern(r"\\(?:boxed|fbox) ?\{|<(?:final_)?answer>|\[answer\]|^#### ", re.IGNORECASE | re.MULTILINE)
_THE_ANSWER = lazy_pattern(
    rf"{_ANSWER}|(?:{_RIGHT}|\b[Mm]y)\u7684? ?(?:{_OPTION}|(?:one|statement|response)\b)|{_OPTION} ?{_RIGHT}"
)
_LINK = lazy_pattern(rf"(?P<verb>{any_word('is_', 'choose')})|[:=>|\u2192\u2013\u2014\n]| - |(?<=\u0983)")
_MOST_LINKS = 4
_NO_ANSWER = lazy_pattern(r"[\s:]{0,4}(cannot|can't|unknown|undetermined|unclear|none|neither|either|both)\b", re.I)

# Hints: "B is correct", "I pick B", "that matches option B".
_IS_RIGHT = lazy_pattern(
    rf"(?:{_IS}|(?![ -~]))(?: ?(?:{any_word('filler', 'therefore')}|actually)){{0,3}} ?(?:{_RIGHT}|{_ANSWER})"
    rf"(?: ?(?:{any_word('answer', 'option', 'filler', 'is_')}|(?:statement|fit|match)\b)){{0,3}}"
    rf"(?= ?(?:\Z|[,;(]|{FULL_STOP}|{any_word('because')}))"
    r"|\bbest (?:describes|explains|fits|matches|captures|answers)|\b(?:fits|matches)(?: best)?(?=\.|\Z)"
    r"|\bcomes closest|\b(?:satisfies|meets) (?:all|both)\b"
)
_LABELLED_SUBJECT = lazy_pattern(r"(?:\A|(?<=\n)|(?<=[.,] ))[A-J]\. [^\n.]{1,60}\Z")
_CHOOSES = lazy_pattern(rf"{any_word('choose')}|{_OPTION}\"? ?:")
_LEADS_TO = lazy_pattern(
    rf"(?P<verb>{_IS})|(?P<firmly>{any_word('therefore')}|\bcorrespond\w* to\b)|{any_word('matches')}"
    rf"|(?<=\w )\((?={_OPTION})"
)
_ABOUT_THE_CHOICE = lazy_pattern(
    rf"{_RIGHT}|{_OPTION}|\b(?:[Ii]t|[Tt]hat|[Tt]his)(?: (?:{any_word('filler')}|actually)){{0,3}} ?\Z"
)
_GOES_ON_ABOUT_IT = lazy_pattern(r" (?:is|are|was|has|does|would|\w+s (?:that|the))\b")
_GIVES_A_REASON = lazy_pattern(r",| \(| because| since| exactly| [^ -~]")
_CALLED_RIGHT = lazy_pattern(rf" (?:the )?(?:{_RIGHT}|answer)")
_A_SHORT_TEXT = lazy_pattern(r"\.(?: [^\s.]+){1,6}\.?(?:\n|\Z)")
_INLINE_LABEL = lazy_pattern(r"(?<![^\s(])\(?(?P<letter>[A-J])(?:\) |\. (?=[a-z]))")
_LAST_WORDS = lazy_pattern(rf"(?:(?<=[,.\u2192\u21d2]) ?{_OPTION} ?\(?| \((?:{_OPTION} )?)[A-J]\)?{FULL_STOP}?\Z")


def statements(text: str, options: Options) -> Iterator[Candidate | None]:
    """The boxes, and the sentences that say what the answer is."""
    for box in cues_in(text, _BOX):
        if mention := option_named(text, box.end(), options):
            yield weighed(box, mention, Rank.LABELLED)
    for noun in cues_in(text, _THE_ANSWER):
        yield _stated_after(noun, options)


def hints(text: str, options: Options) -> Iterator[Candidate | None]:
    """The sentences that call an option right, pick it, or arrive at it."""
    yield from (_called_right(predicate, options) for predicate in cues_in(text, _IS_RIGHT))
    yield from (_picked(verb, options) for verb in cues_in(text, _CHOOSES))
    yield from (_arrived_at(cue, options) for cue in cues_in(text, _LEADS_TO))
    yield _named_last(text, options)
    yield _only_one_named(text, options)


def _stated_after(noun: re.Match[str], options: Options) -> Candidate | None:
    """Read "the answer is B", with whatever words stand between "answer" and its verb or colon."""
    text = noun.string
    opening = since_conclusion(sentence_before(text, noun.start()))
    is_a_verb = re.search(r"\b(?:to|I|we|can|will|me) \Z", opening, re.IGNORECASE)
    links = _LINK.finditer(text, noun.end(), min(sentence_end(text, noun.end()) + 1, noun.end() + NEAR))
    for link in islice(links, _MOST_LINKS):
        gap = text[noun.end() : link.start()]
        if WRONG.search(gap + link[0]) or _A_LETTER.search(gap) or re.search(r"\b(?:whether|depends)\b", gap):
            break
        if not is_firm(re.sub(r"\(.*\)", "", gap)) and (is_a_verb or not link["verb"]):
            continue  # "The answer choices:" and "to answer this" state nothing.
        mention = option_named(text, link.end(), options)
        rank = _rank_of_statement(opening, noun[0], gap, link)
        if mention:
            return None if opens_a_list(text, noun.end(), mention) else weighed(noun, mention, rank)
        if rank >= Rank.STATED and (refusal := _NO_ANSWER.match(text, link.end())):
            rank = rank if rank == Rank.LABELLED else Rank.QUALIFIED
            candidate = weighed(noun, Mention(NO_SINGLE_OPTION, link.end(), refusal.end()), rank)
            return candidate and candidate._replace(is_refusal=refusal[1].lower() not in ("either", "both"))
    is_a_noun = is_firm(opening) or opening.endswith(" the ") or not opening.isascii()
    return _stated_without_a_verb(noun, options) if is_a_noun else None


def _rank_of_statement(opening: str, noun: str, gap: str, link: re.Match[str]) -> Rank:
    lacks_a_full_stop = noun[0].isupper() and link[0] == ":" and not opening.istitle()
    begins_afresh = is_firm(opening) or opening.lower().endswith("final ") or lacks_a_full_stop
    if not (begins_afresh and is_firm(gap)):
        return Rank.QUALIFIED
    return Rank.STATED if link["verb"] else Rank.LABELLED


def _stated_without_a_verb(noun: re.Match[str], options: Options) -> Candidate | None:
    """Read "Answer B." Many languages need no verb here, or put it last."""
    text = noun.string
    mention = option_at(text, noun.end(), options) and option_named(text, noun.end(), options)
    if not mention or "\n" in text[noun.end() : mention.start]:
        return None
    if ends_a_sentence(text, mention.end):
        return weighed(noun, mention, Rank.QUALIFIED)
    is_denied = WRONG.search(text, mention.end, sentence_end(text, mention.end))
    return weighed(noun, mention, Rank.IMPLIED) if _GIVES_A_REASON.match(text, mention.end) and not is_denied else None


def _called_right(predicate: re.Match[str], options: Options) -> Candidate | None:
    """Read "B is correct" and "option B, Lima, is the answer". The subject may begin at any clause of the sentence."""
    text, end = predicate.string, predicate.start()
    labelled = _LABELLED_SUBJECT.search(text, max(0, end - NEAR), end)
    start = end - len(sentence_before(text, end))
    clauses = [start, *(found.end() for found in CLAUSE_START.finditer(text, start, end))]
    for clause in [labelled.start(), *clauses] if labelled else clauses:
        mention = option_at(text, clause, options) and option_named(text, clause, options)
        if mention and mention.end <= end and _is_subject(mention, text[mention.end : end]):
            rank = Rank.CHOSEN
            if _THE_ANSWER.search(predicate[0]):
                rank = Rank.STATED if is_firm(since_conclusion(text[start : mention.start])) else Rank.QUALIFIED
            return weighed(predicate, mention, rank)
    return None


def _is_subject(mention: Mention, between: str) -> bool:
    """Whether no more than the option's own text stands between it and the verb."""
    if _A_LETTER.search(between) or WRONG.search(between):
        return False
    may_have_text = mention.is_marked or between.startswith((".", ","))
    return is_firm(between) or (may_have_text and not re.search(r"\b(?:is|are|but|and|which|that|this|it)\b", between))


def _picked(verb: re.Match[str], options: Options) -> Candidate | None:
    """Read "I would pick B", where no one else does the picking."""
    clause = CLAUSE_START.split(sentence_before(verb.string, verb.start()))[-1]
    mention = option_named(verb.string, verb.end(), options) if is_firm(clause) else None
    if not mention or opens_a_list(verb.string, verb.end(), mention):
        return None
    return weighed(verb, mention, Rank.CHOSEN)


def _arrived_at(cue: re.Match[str], options: Options) -> Candidate | None:
    """Read "the cause is (C)" and "that matches option C", where the sentence doesn't go on to discuss the option."""
    text = cue.string
    mention = option_at(text, cue.end(), options)
    if (
        not mention
        or not mention.letter
        or options.is_unusual(mention.letter)
        or opens_a_list(text, cue.end(), mention)
    ):
        return None
    if not _is_the_outcome(cue, mention):
        return None
    return weighed(cue, option_named(text, cue.end(), options) or mention, Rank.IMPLIED)


def _is_the_outcome(cue: re.Match[str], mention: Mention) -> bool:
    """Whether the sentence concludes with the option. The less clearly the option is named, the stricter the test."""
    text = cue.string
    is_last = ends_a_sentence(text, mention.end)
    is_complete = is_last or _GIVES_A_REASON.match(text, mention.end)
    if cue[0].startswith("mak") and _CALLED_RIGHT.match(text, mention.end):
        return True
    if mention.is_marked:
        return bool(is_complete or (cue["verb"] and not _GOES_ON_ABOUT_IT.match(text, mention.end)))
    if mention.has_text:  # Any option's text may turn up along the way, so only the reply's last words count.
        return bool(is_last and cue["verb"] and len(text) - mention.end <= len(".)"))
    if not text[mention.start].isupper():
        return False
    if not cue["verb"]:
        return bool(is_last and cue["firmly"])
    # "The vitamin is C" may not be about a letter, but "the closest is C" and "the capital is C. Lima" are.
    is_about_it = _ABOUT_THE_CHOICE.search(last_clause(sentence_before(text, cue.start())))
    return bool(
        (is_about_it and (is_complete or text.startswith(":", mention.end))) or _A_SHORT_TEXT.match(text, mention.end)
    )


def _named_last(text: str, options: Options) -> Candidate | None:
    """Read a reply that ends in "…, choice A" or "… (D)"."""
    cue = _LAST_WORDS.search(text, max(0, len(text) - NEAR))
    mention = option_at(text, cue.start(), options) if cue else None
    if not cue or not mention or (cue[0][2:4].endswith(")") and is_abbreviation(text, mention)):
        return None
    before = sentence_before(text, cue.start())
    is_alone = not (_A_LETTER.search(re.sub(r"\d \w\b", "", before)) or ANOTHER_TOPIC.search(before))
    return weighed(cue, mention, Rank.IMPLIED) if is_alone else None


def _only_one_named(text: str, options: Options) -> Candidate | None:
    """Read "The patient has (B) asthma.", where the sentence ends in the only option that the reply labels."""
    labels = cues_in(text, _INLINE_LABEL)
    if len({label["letter"] for label in labels}) != 1:
        return None
    label = labels[-1]
    mention, before = option_named(text, label.start(), options), sentence_before(text, label.start())
    if not mention or not before.strip() or SURVEY.search(before) or ANOTHER_TOPIC.search(last_clause(before)):
        return None
    end = sentence_end(text, mention.end + 1)
    is_discussed = re.search(r"\b(?:is|are|was|were|has|does|would|which|but)\b", text[mention.end : end])
    return None if is_discussed or not text.startswith(".", end) else weighed(label, mention, Rank.IMPLIED)
