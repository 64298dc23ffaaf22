"""The flags with which `owed export` and `owed show` choose trials."""

from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

if TYPE_CHECKING:
    from owed.api.results import TrialFlags

Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this task. Repeatable.")]
Groups = Annotated[list[str] | None, Option("--group", metavar="NAME", help="Only this value of group_by. Repeatable.")]
Statuses = Annotated[
    list[str] | None,
    Option("--status", metavar="STATUS", help="ok, failed, timeout, infra_error, grader_error or owed. Repeatable."),
]
Passed = Annotated[bool, Option("--passed", help="Only trials that passed.")]
Wrong = Annotated[bool, Option("--wrong", help="Only trials that were scored and didn't pass.")]
Truncated = Annotated[bool, Option("--truncated", help="Only replies that hit the token limit.")]
Unparsed = Annotated[bool, Option("--unparsed", help="Only replies in which no answer was found.")]
Disagree = Annotated[bool, Option("--disagree", help="Only tasks on which the models' results differ.")]
Search = Annotated[str | None, Option("--search", metavar="TEXT", help="Only trials that hold this, in any case.")]


def trial_flags(context: typer.Context) -> "TrialFlags":
    from owed.api.results import TrialFlags

    return cast(TrialFlags, {name: value for name in TrialFlags.__annotations__ if (value := context.params[name])})
