"""Loads the user's functions that run around a trial: `setup`, `teardown` and `validate`."""

from collections.abc import Collection
from dataclasses import dataclass

from owed_loaders.rows import Row
from owed_runner.plugins.code import Code
from owed_runner.plugins.imports import strings_used_by
from owed_runner.sweep.benchmark_section import HookSection, SetupSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import within

DEFAULT_TIMEOUT = 600.0


@dataclass(frozen=True)
class Hook:
    """One such function, with its time limit in seconds."""

    place: str
    """Its dotted key in the sweep, for messages."""
    code: Code
    timeout: float | None


def load_hook(section: HookSection | None, place: str, sweep: Sweep) -> Hook | None:
    if section is None:
        return None
    with within(place):
        return Hook(place, sweep.load_code(section.function, section.depends_on), section.timeout)


class SetupView:
    """Selects the columns of a row that `setup` gets.

    They become part of the answer's key. So unless the sweep lists the columns, those that only the target uses are
    withheld, and correcting a target costs no new answer. A column that the function's code names is never withheld.
    """

    def __init__(self, section: SetupSection, code: Code, target_columns: Collection[str]) -> None:
        self.columns = section.columns
        named = strings_used_by(code.function, code.file.data, [module.data for module in code.modules])
        self._withheld = set(target_columns) - named

    def of(self, row: Row) -> Row:
        """The selected columns, sorted and without nulls, so that the result is the same from any file format."""
        names = row.keys() - self._withheld if self.columns is None else row.keys() & set(self.columns)
        return {name: row[name] for name in sorted(names) if row[name] is not None}
