"""The `judge` grader: another model of the sweep reads the answer, and votes."""

from collections.abc import Iterator, Sequence

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.graders.base import TIE, WIN, Ask, Case, Grader, GraderContext, Step, model_to_ask
from owed_runner.grading.judge.options import JudgeOptions
from owed_runner.grading.judge.statements import read_by_pattern
from owed_runner.models.reply import Reply
from owed_runner.models.request import Message, Request, for_repeat
from owed_runner.plugins.api import Grade
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure

_PATTERN_SECONDS = 10.0


class Judge(Grader):
    """Scores an answer by the judge's valid votes.

    If the sweep's models are not loaded, as in a validation, its keys and templates are checked, but it can't grade.
    """

    options = JudgeOptions
    needs_model = True
    timeout = 600.0

    def __init__(self, context: GraderContext) -> None:
        self._options = options = context.options(self.options)
        self._mode = options.build_mode(context.section.higher_is_better)
        self._prompt = options.build_prompt(self._mode, context.place)
        options.check_pattern(self._mode)
        self.opponent = options.build_opponent(context.models, context.place)
        given = self.opponent.template if self.opponent else None
        self.templates = [*self._prompt.templates, *([given] if given else [])]
        low, high = options.scale or self.range
        self.range, self.threshold = (low, high), (low + high) / 2
        self.gives_the_score = bool(options.scale or options.against)
        self._model_identity: Json = None
        if context.models is not None:
            model = model_to_ask(options.model, context.models, "a judge")
            self._server, self._model_identity = model.server, model.identity
            self._sampling = model.section.sampling | options.sampling
            model.check_sampling(self._sampling)
            # A vote takes a call for each order of the answers, and a second if the judge is asked to reformat.
            self.asks = {model.server: 2 * options.votes * (2 if self.opponent else 1)}

    @property
    def identity(self) -> dict[str, Json]:
        if self._model_identity is None:
            raise RuntimeError("a judge has no identity unless the sweep's models are loaded")
        judge: dict[str, Json] = {"model": self._model_identity, "sampling": self._sampling}
        # A bare name can pass from a column to a model.
        given = {"against": self.opponent.template.text} if self.opponent and self.opponent.template else {}
        return {"kind": "judge", "version": 2, **self._options.identity, **judge, **given}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        if self._model_identity is None:
            raise RuntimeError("a judge can't grade unless the sweep's models are loaded")
        steps = map_with_timeout(
            self._step, cases, min(timeout, _PATTERN_SECONDS) if self._options.pattern else timeout
        )
        # It is the judge's reply that took so long to read, which must not count against the answer.
        return [PluginFailure(each.why) if isinstance(each, PluginFailure) else each for each in steps]

    def _step(self, case: Case) -> Step:
        if self.opponent is None:
            return self._vote([[case]], case.replies)
        if case.opponent is None:
            return Grade(WIN, reason="There is no other answer to compare it with.")
        orders = [[case, case.opponent], [case.opponent, case]]
        if self._prompt.for_vote(orders[0]) == self._prompt.for_vote(orders[1]):
            return Grade(TIE, reason="The two answers are the same.")
        return self._vote(orders, case.replies)

    def _vote(self, orders: Sequence[Sequence[Case]], so_far: Sequence[Reply]) -> Step:
        """Replay the votes from the replies so far. Ask for the first missing reply, or else give the grade."""
        replies, graded = iter(so_far), self._prompt.graded_text(orders[0])
        valid, reviews = [], {}
        for vote in range(self._options.votes):
            values: list[float] = []
            for order, shown in enumerate(orders):
                if (reply := next(replies, None)) is None:
                    return self._ask(self._prompt.for_vote(shown), "vote", vote)
                own = [reply]
                if (value := self._read(reply, graded)) is None:
                    if (reformatted := next(replies, None)) is None:
                        return self._ask(self._prompt.for_reformat(shown, reply.text), "reformat", vote)
                    value, own = self._read(reformatted, graded), [reply, reformatted]
                reviews[self._heading(vote, order)] = review = "\n\n".join(_reasoning_and_text(own))
                if value is None:
                    break
                values.append(value)
            else:
                valid.append(values)
        if not valid:
            advice = " It ran out of tokens: raise its max_tokens." if so_far[-1].truncated else ""
            return PluginFailure(f"the judge gave no {self._mode.noun}: {review[-200:]!r}.{advice}")
        return Grade(self._mode.score(valid), reason="\n\n".join(heading + text for heading, text in reviews.items()))

    def _heading(self, vote: int, order: int) -> str:
        """What stands above one review in the grade's reason."""
        if self.opponent:
            return f"Vote {vote + 1}, with this answer as {'AB'[order]}:\n"
        return f"Vote {vote + 1}:\n" if self._options.votes > 1 else ""

    def _read(self, reply: Reply, graded: str) -> float | None:
        if (pattern := self._options.pattern) is None:
            return self._mode.read(reply, graded)
        # A protocol may allow the judge a single token, so a bare verdict counts even though it is cut off.
        if reply.truncated and (len(reply.text.split()) != 1 or self._mode.could_go_on(reply.text)):
            return None
        return read_by_pattern(pattern, self._mode.value_matched, reply.text, graded)

    def _ask(self, messages: tuple[Message, ...], purpose: str, vote: int) -> Ask:
        return Ask(self._server, Request(messages, for_repeat(self._sampling, vote)), scope=(purpose, vote))


def _reasoning_and_text(replies: Sequence[Reply]) -> Iterator[str]:
    return (text for reply in replies for text in (reply.reasoning, reply.text) if text)
