"""Tells a real statement from a hypothetical one, such as "if it were even, the answer would be D".

The `choice` extractor and the judge both look for a statement of the result in prose, and must pass over these.
"""

import re

from owed_runner.grading.patterns import lazy_pattern

NEGATION = r"\b(?:(?:can)?not|never|unable|refuse)\b|n't"
"""A pattern for the words that deny the statement after them."""
_NEAR = 300
"""How many characters on either side of a statement are read."""
_SENTENCE_END = lazy_pattern(r"(?<!\be\.g)(?<!\bi\.e)[.!?][*_\"')]{0,3}\s|(?<![:,\n])\n")
_CONDITION = lazy_pattern(
    r"\b(?:if|unless|otherwise|suppos(?:e|ing)|assuming|hypothetically|in that case)\b"
    r"|(?:\A\W*|[,;(] ?|\bbut )(?:had|were|should) \w|(?:\b(?:would|could|might)|'d) (?:have|get|earn|receive)\b",
    re.IGNORECASE,
)
_WOULD = lazy_pattern(r"\b(?:would|could|might)\b", re.IGNORECASE)
_CONDITION_AFTER = lazy_pattern(r"\b(?:if|unless|had|were)\b", re.IGNORECASE)
_BACK_TO_FACT = lazy_pattern(r"\A.*(?:;|\bbut\b|\bhowever\b|\bas it (?:is|stands)\b)", re.IGNORECASE | re.DOTALL)


def is_hypothetical(statement: re.Match[str]) -> bool:
    """Whether the sentence around the match puts it under a condition."""
    text, (start, end) = statement.string, statement.span()
    before = _BACK_TO_FACT.sub("", _SENTENCE_END.split(text[max(0, start - _NEAR) : start])[-1], count=1)
    if before.endswith("\n") and not _WOULD.search(before):
        return False
    after = _SENTENCE_END.split(text[end : end + _NEAR], maxsplit=1)[0]
    return bool(_CONDITION.search(before) or (_WOULD.search(before + statement[0]) and _CONDITION_AFTER.search(after)))
