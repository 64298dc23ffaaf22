"""The answer is the target, apart from case, spacing, Unicode's forms and punctuation that carries no meaning."""

import re
import unicodedata

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, Comparison, GraderContext
from owed_runner.grading.graders.options import CaseOptions
from owed_runner.plugins.api import Grade

_PLAIN = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\u00ad", "")
)
_RAISED = re.compile("[⁰¹²³⁴-⁹⁻]+")
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})++(?!,?\d)")
_MARKS = r"[,;:!?¡¿\"“”„«»「」。、।؟،*_`]"
# Between two digits every mark counts, and so does the point of ".5".
_DROPPED = re.compile(r"(?<!\d)'|'(?!\d)|\.(?![\d\s])")
_SPACED = re.compile(rf"(?<!\d){_MARKS}|{_MARKS}(?!\d)|\.(?!\d)|(?<=[^\W\d]{{2}})-(?=[^\W\d])|^- (?=[^\W\d])")
_BRACKETED = re.compile(r"\(([^(),]*)\)\.?|\[([^\[\],]*)\]\.?")
_ARTICLE = re.compile(r"(?:^|(?<= ))(?:a|an|the) ", re.IGNORECASE)
_LONGEST_RUN = re.compile(r"[^\x00-\x7f]{1,256}")


class _Options(CaseOptions):
    ignore_case: bool = True
    ignore_articles: bool = False
    ignore_accents: bool = False


class Normalized(Comparison):
    def __init__(self, context: GraderContext) -> None:
        self._options = context.options(_Options)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "normalized", "version": 1, **self._options.model_dump(exclude_defaults=True)}

    def compare(self, answer: str, target: str) -> Grade:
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
    """In pieces, since sorting one endless run of accents takes quadratic time. 2² does not become 22."""
    text = _RAISED.sub(r"^\g<0>", text)
    return _LONGEST_RUN.sub(lambda run: unicodedata.normalize("NFKD", run[0]), text).translate(_PLAIN)
