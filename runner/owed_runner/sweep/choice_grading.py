"""How a benchmark with `choices` is graded, where its section doesn't say."""

from collections.abc import Mapping

_ACCURACIES = {"acc": "likeliest", "acc_norm": "likeliest_per_character"}


def with_choice_grading(table: Mapping[str, object]) -> dict[str, object]:
    """`acc` and `acc_norm` are short for an exact match of the letter that their extractor picks."""
    if "choices" not in table:
        return dict(table)
    if not table.get("likelihood"):
        return {"extract": "choice", **table}
    graders = table.get("graders", ["acc", {"kind": "acc_norm", "required": False}])
    spelt_out = list(map(_spelt_out, graders)) if isinstance(graders, list) else graders
    extract = table.get("extract", "choice")
    return {**table, "extract": "likeliest" if extract == "choice" else extract, "graders": spelt_out}


def _spelt_out(grader: object) -> object:
    table = {"kind": grader} if isinstance(grader, str) else grader
    if not isinstance(table, dict) or not isinstance(kind := table.get("kind"), str) or kind not in _ACCURACIES:
        return grader
    return {"name": kind, "extract": _ACCURACIES[kind], **table, "kind": "exact"}
