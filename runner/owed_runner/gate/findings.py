"""Sums up the checks of a cell or a suite: why it blocks, notes for the reader, and a severity."""

from collections.abc import Iterator, Sequence

from owed_loaders.errors import count
from owed_runner.display.document import p_text
from owed_runner.gate.result import GateCheck, Rules, Severity
from owed_runner.sweep.scale import Scale


def drop_reasons(checks: Sequence[GateCheck]) -> Iterator[str]:
    for check in checks:
        if check.blocking:
            yield f"{_drop_text(check)}: a {check.severity} {_drop_word(check)} ({_significance_text(check)})"


def min_score_reasons(score: float | None, limit: float | None, scale: Scale) -> list[str]:
    """Why the score fails `min_score`, if it does. The limit is a floor, or a ceiling where lower is better."""
    if score is None or limit is None or not scale.is_worse(score, limit):
        return []
    if scale.higher_is_better:
        return [f"the score, {scale.text(score)}, is below min_score, {scale.text(limit)}"]
    return [f"the score, {scale.text(score)}, is above min_score, {scale.text(limit)}, and lower is better"]


def drop_notes(checks: Sequence[GateCheck], tasks: int, rules: Rules) -> Iterator[str]:
    """The drops that don't block, and whether one could have been missed."""
    for check in checks:
        if check.within_noise_band:
            size = rules.noise_band * check.scale.unit(check.baseline)
            band = f"{100 * size:g} points" if check.scale.is_share else check.scale.size_text(size)
            yield f"flagged: {_drop_text(check)}, which is within the noise band of {band} for changed infrastructure"
        elif check.severity != "none" and not check.blocking:
            minor = f"a minor {_drop_word(check)}, below {100 * rules.moderate:g}%"
            why = minor if check.severity == "minor" else "not significant"
            yield f"{_drop_text(check)}: {why} ({_significance_text(check)})"
    if not any(check.blocking for check in checks) and (weak := next((c for c in checks if c.underpowered), None)):
        yield _underpowered_note(weak, tasks, rules)


def severity_of(checks: Sequence[GateCheck], blocked: bool, failed_canaries: bool = False) -> Severity:
    if failed_canaries or any(check.blocking and check.severity == "severe" for check in checks):
        return "severe"
    dropped = any(check.severity != "none" and not check.within_noise_band for check in checks)
    return "moderate" if blocked else "minor" if dropped else "none"


def _drop_word(check: GateCheck) -> str:
    return "drop" if check.scale.higher_is_better else "rise"


def _drop_text(check: GateCheck) -> str:
    what, scale = "the score" if check.grader is None else f"grader {check.grader}", check.scale
    verb = "fell" if scale.higher_is_better else "rose"
    return f"{what} {verb} from {scale.text(check.baseline)} to {scale.text(check.score)}"


def _significance_text(check: GateCheck) -> str:
    if check.insufficient_data:
        return "insufficient data for a test, so the thresholds decide"
    plain, adjusted = p_text(check.log10_p_value), p_text(check.log10_p_adjusted)
    return f"p = {plain}" + f", or {adjusted} after Holm's correction" * (plain != adjusted)


def _underpowered_note(check: GateCheck, tasks: int, rules: Rules) -> str:
    if check.detectable is None:
        return f"underpowered: no test is valid on {count(tasks, 'paired task')}, so the thresholds decide"
    of = "" if check.grader is None else f" in grader {check.grader}"
    seen, moderate = map(check.scale.size_text, (check.detectable, rules.moderate * check.baseline))
    return (
        f"underpowered: {count(tasks, 'task')} can show a {_drop_word(check)}{of} of about {seen}, "
        f"and a moderate one is {moderate.removesuffix(' points')}"
    )
