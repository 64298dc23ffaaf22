"""The graders that compare an answer with a target directly: `exact`, `normalized`, `contains` and `numeric`."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from pydantic import AliasChoices, Field

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, CaseOptions, Comparison, GraderContext, TrialTemplate
from owed_runner.grading.numbers import value_of, with_minus
from owed_runner.grading.patterns import lazy_pattern
from owed_runner.plugins.api import Grade, Trial
from owed_runner.sweep.section import Section, Text

# What `normalized` rewrites or removes.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\u00ad", "")
)
_RAISED = lazy_pattern("[⁰¹²³⁴-⁹⁻]+")
_THOUSANDS = lazy_pattern(r"(?<![\d.,])\d{1,3}(?:,\d{3})++(?!,?\d)")
_MARKS = r"[,;:!?¡¿\"“”„«»「」。、।؟،*_`]"
# Between two digits every mark counts, and so does the point of ".5".
_DROPPED = lazy_pattern(r"(?<!\d)'|'(?!\d)|\.(?![\d\s])")
_SPACED = lazy_pattern(rf"(?<!\d){_MARKS}|{_MARKS}(?!\d)|\.(?!\d)|(?<=[^\W\d]{{2}})-(?=[^\W\d])|^- (?=[^\W\d])")
_BRACKETED = lazy_pattern(r"\(([^(),]*)\)\.?|\[([^\[\],]*)\]\.?")
_ARTICLE = lazy_pattern(r"(?:^|(?<= ))(?:a|an|the) ", re.IGNORECASE)
_LONGEST_RUN = lazy_pattern(r"[^\x00-\x7f]{1,256}")


class Exact(Comparison):
    """Passes an answer that is the target letter for letter, apart from white space at either end."""

    options = CaseOptions
    compares_text = True

    def __init__(self, context: GraderContext) -> None:
        self._ignore_case = context.options(self.options).ignore_case
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "exact", "version": 1, **({"ignore_case": True} if self._ignore_case else {})}

    def compare(self, answer: str, target: str) -> Grade:
        return PASSED if self.canonical(answer) == self.canonical(target) else FAILED

    def canonical(self, answer: str) -> str:
        return answer.strip().casefold() if self._ignore_case else answer.strip()


class _NormalizedOptions(CaseOptions):
    ignore_case: bool = True
    ignore_articles: bool = False
    ignore_accents: bool = False


class Normalized(Comparison):
    """Passes an answer that is the target, apart from case, spacing, Unicode forms and meaningless punctuation."""

    options = _NormalizedOptions
    compares_text = True

    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(self.options)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "normalized", "version": 2, **self._options.model_dump(exclude_defaults=True)}

    def compare(self, answer: str, target: str) -> Grade:
        if (signed := with_minus(target)) != target:  # Around an answer alone, brackets may be mere punctuation.
            answer, target = with_minus(answer), signed
        return PASSED if self.canonical(answer) == self.canonical(target) else FAILED

    def canonical(self, answer: str) -> str:
        options = self._options
        text = answer if answer.isascii() else _decomposed(answer)
        if options.ignore_accents:
            text = re.sub("[\u0300-\u036f]", "", text)
        text = " ".join((text.casefold() if options.ignore_case else text).split())
        if inside := _BRACKETED.fullmatch(text.strip("*_`")):
            text = inside[1] or inside[2] or ""
        words = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
        words = " ".join(_SPACED.sub(" ", _DROPPED.sub("", words)).split())
        # A text that is all punctuation must not match every other such text.
        return (_ARTICLE.sub("", words) if options.ignore_articles else words) or answer.strip()


def _decomposed(text: str) -> str:
    """Apply Unicode's NFKD, but keep 2² from becoming 22.

    It works in pieces, since sorting one endless run of accents takes quadratic time.
    """
    text = _RAISED.sub(r"^\g<0>", text)
    return _LONGEST_RUN.sub(lambda run: unicodedata.normalize("NFKD", run[0]), text).translate(_PLAIN)


class _ContainsOptions(CaseOptions):
    text: Text | None = Field(None, validation_alias=AliasChoices("text", "value", "substring"))
    whole_words: bool = Field(False, validation_alias=AliasChoices("whole_words", "whole_word"))


class Contains(Comparison):
    """Passes an answer that has the target, or the option `text`, somewhere in it."""

    options = _ContainsOptions

    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(self.options)
        self._text = None if self._options.text is None else TrialTemplate(self._options.text, f"{context.place}.text")
        if self._text:
            self.templates = [self._text]
        else:
            context.require_target()
            self.compares_text = True

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "contains", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def target_warning(self, target: str) -> str | None:
        return None if self._text or target.strip() else "empty"

    def targets(self, trial: Trial) -> Sequence[str]:
        return [self._text.render_trial(trial)] if self._text else trial.targets

    def compare(self, answer: str, target: str) -> Grade:
        if not (target := target.strip()):
            return Grade(0.0, reason="the target is empty")
        if self._options.ignore_case:
            answer, target = answer.casefold(), target.casefold()
        found = target in answer and (not self._options.whole_words or _has_whole_words(target, answer))
        return PASSED if found else FAILED


def _has_whole_words(words: str, text: str) -> bool:
    """Whether the text has these words outside any longer word or number. 5 is not in 1.5, 5.1 or -5."""
    before, after = r"(?<!\d[.,])(?<!(?<!\w)-)" * words[0].isdecimal(), r"(?![.,]\d)" * words[-1].isdecimal()
    return re.search(rf"(?<!\w){before}{re.escape(words)}(?!\w){after}", text) is not None


class _NumericOptions(Section):
    abs_tol: float = Field(0, ge=0, validation_alias=AliasChoices("abs_tol", "atol", "tolerance", "abs_tolerance"))
    rel_tol: float = Field(0, ge=0, validation_alias=AliasChoices("rel_tol", "rtol", "rel_tolerance"))


class Numeric(Comparison):
    """Passes an answer that is the same number as the target. Both are read as fractions, so no digit is lost."""

    options = _NumericOptions

    def __init__(self, context: GraderContext) -> None:
        options = context.options(self.options)
        context.require_target()
        self._set_options = options.model_dump(exclude_defaults=True)
        self._absolute, self._relative = Fraction(str(options.abs_tol)), Fraction(str(options.rel_tol))

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "numeric", "version": 2, **self._set_options}

    def target_warning(self, target: str) -> str | None:
        return None if target.isdecimal() or value_of(target) is not None else "not a number"

    def compare(self, answer: str, target: str) -> Grade:
        if answer == target and target.isdecimal():
            return PASSED
        got, wanted = value_of(answer), value_of(target)
        if wanted is None:
            return Grade(0.0, reason="the target is not a number")
        if got is None:
            return Grade(0.0, reason="the answer is not a number")
        return PASSED if abs(got - wanted) <= max(self._absolute, self._relative * abs(wanted)) else FAILED
