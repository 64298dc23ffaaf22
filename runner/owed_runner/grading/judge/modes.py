"""What a judge can be asked for: a verdict, a rating, or a preference between two answers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar

from owed_runner.grading.graders.base import LOSS, TIE, WIN
from owed_runner.grading.judge.judge_verdict import read_verdict
from owed_runner.grading.judge.statements import Wording
from owed_runner.models.reply import Reply

_DEFAULT_RUBRIC = (
    "A good answer is correct, does what the task asks, and is clear and helpful. Length is no merit in itself."
)


class Mode(ABC):
    """Says how a review must end, and reads that from a reply as a number."""

    job: str
    """The first sentence of the built-in prompt."""
    forms: str
    """The line that a review must end with."""
    noun = "verdict"
    default_rubric: str | None = _DEFAULT_RUBRIC
    groups: ClassVar[Mapping[str, float]] = {}
    """The value that a sweep's pattern gives when its group of this name takes part in the match."""
    numbers: ClassVar[Mapping[str, float]] = {}
    """The value that it gives when it matches just this number."""

    @property
    def ending(self) -> str:
        return f"Reason briefly, then end with a line that reads {self.forms}."

    @property
    def reformat(self) -> str:
        return f"That review has no readable {self.noun}. Reply with one line alone: {self.forms}."

    @abstractmethod
    def read(self, reply: Reply, graded: str) -> float | None:
        """The value that the reply states, or None. `graded` is the text that the judge was shown."""

    def score(self, votes: Sequence[Sequence[float]]) -> float:
        """The score from the valid votes. Each holds a value for each order in which the answers were shown."""
        return fmean(value for (value,) in votes)

    def value_matched(self, match: re.Match[str]) -> float | None:
        """What a match of the sweep's pattern says: by the name of a group, or else by the text of the first."""
        if named := [value for name, value in self.groups.items() if match.groupdict().get(name) is not None]:
            return named[0]
        text = next((group for group in match.groups() if group is not None), match[0])
        return self.numbers.get(text.strip(), self.read(Reply(f"Verdict: {text.strip()}"), ""))

    def could_go_on(self, text: str) -> bool:
        """Whether this bare value, cut off by the token limit, may be the start of another."""
        return False


class PassOrFail(Mode):
    """1 for a pass and 0 for a fail. Its wording is in the keys of stored calls, and must not change."""

    job = "You grade one answer against a rubric."
    forms = "either VERDICT: PASS or VERDICT: FAIL"
    default_rubric = None
    groups: ClassVar = {"pass": 1.0, "fail": 0.0}
    numbers: ClassVar = {"1": 1.0, "0": 0.0}

    def read(self, reply: Reply, graded: str) -> float | None:
        verdict = read_verdict(reply.text, reply.truncated, graded)
        return None if verdict is None else float(verdict)


class Rating(Mode):
    """A number on the sweep's scale."""

    job = "You rate one answer against a rubric."
    noun = "rating"

    def __init__(self, low: float, high: float, higher_is_better: bool) -> None:
        self._low, self._high = low, high
        first, last = ("worst", "best") if higher_is_better else ("best", "worst")
        self.forms = f"Rating: [[N]], where N is a number from {low:.12g} ({first}) to {high:.12g} ({last})"
        start, end = re.escape(f"{low:.12g}"), re.escape(f"{high:.12g}")
        self._the_scale = (
            rf"(?i) ?(?:on a (?:scale )?)?\(?(?:of |from )?(?<![\d.])"
            rf"{start} ?(?:-|\u2013|to) ?{end}(?!\.?\d)(?: scale)?\)?"
            rf"|(?<=[a-z]) \((?:out of |/){end}\)"
        )
        self._wording = Wording(
            value=r"(?<![\w./])(?P<number>[-\u2212]?\d{1,9}(?:\.\d{1,9})?)"
            r"(?P<claim>(?:\]\])? ?(?:stars |points )?\(?(?:/|out of) ?(?P<most>\d{1,9}(?:\.\d+)?))?"
            r"(?: stars| points)?(?!\w|\.\d)",
            labels=r"rating|score|grade|verdict|(?<=\[)result",
            phrases=r"I(?:'d|'ll| would| will)? (?:rate|give|score|award)(?: [a-z']+){0,4}?|deserves|earns|merits",
            value_of=self._value_of,
        )

    def read(self, reply: Reply, graded: str) -> float | None:
        return None if reply.truncated else self._wording.read(re.sub(self._the_scale, "", reply.text), graded)

    def could_go_on(self, text: str) -> bool:
        return text[-1:].isdecimal() and any(self.read(Reply(f"{text}{digit}"), "") for digit in "09")

    def _value_of(self, match: re.Match[str]) -> float | None:
        rating = float(match["number"].replace("\u2212", "-"))
        is_on_this_scale = match["most"] is None or float(match["most"]) == self._high
        return rating if is_on_this_scale and self._low <= rating <= self._high else None


class Preference(Mode):
    """A win, a tie or a loss for the answer that is shown first."""

    job = "You compare two answers to one task against a rubric. Their order says nothing about them."
    forms = "[[A]] if answer A is better, [[B]] if answer B is better, or [[C]] for a tie"
    groups: ClassVar = {"a": WIN, "b": LOSS, "tie": TIE}
    numbers: ClassVar = {"1": WIN, "2": LOSS}

    def __init__(self) -> None:
        noun = r"(?i:assistant|answer|response|model|output|option)[ _]"
        self._wording = Wording(
            value=rf"(?<!\w)(?:(?P<left>[AB]) ?(?P<sign>>>?|<<?|=) ?(?!(?P=left))[AB]"
            rf"|(?P<tie>(?i:tied?|draw|equal)|(?<=\[\[)c|C(?! [a-z]))"
            rf"|(?:{noun}\(?)?(?P<letter>[AB]|(?<=[\[(_])[ab](?![ \w])|(?<=: )[ab](?=\W*\Z))\)?"
            rf"(?:(?P<claim>(?:'s answer|'s response)? "
            rf"(?:wins|is (?:(?:the|much|clearly|slightly) )*(?:better|best|winner|preferred|superior)"
            rf"(?: answer| response| one)?(?: than (?:{noun})?[AB])?))|(?! (?!because|since|or|if)[a-z]))"
            rf")(?![\w']|-[a-z])",
            labels=r"verdict|winner|preference|preferred|decision|judge?ment|better(?: answer| response)?"
            r"|(?<!\w )(?:choice|result)",
            phrases=r"I(?:'d| would)? (?:prefer|choose|pick)|it's a|it is a",
            value_of=self._value_of,
        )

    def read(self, reply: Reply, graded: str) -> float | None:
        return None if reply.truncated else self._wording.read(reply.text, graded)

    def score(self, votes: Sequence[Sequence[float]]) -> float:
        """A vote is for an answer only if it is preferred in both orders. The answer with more votes wins."""
        lead = sum((list(vote) == [WIN, LOSS]) - (list(vote) == [LOSS, WIN]) for vote in votes)
        return WIN if lead > 0 else LOSS if lead < 0 else TIE

    def _value_of(self, match: re.Match[str]) -> float:
        if match["tie"] or match["sign"] == "=":
            return TIE
        prefers_a = (match["left"] == "A") == (">" in match["sign"]) if match["left"] else match["letter"] in "Aa"
        return WIN if prefers_a else LOSS
