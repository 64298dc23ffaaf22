"""A benchmark's own functions around a trial: `setup`, `teardown` and `validate`."""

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
    place: str
    code: Code
    timeout: float | None


def load_hook(section: HookSection | None, place: str, sweep: Sweep) -> Hook | None:
    if section is None:
        return None
    with within(place):
        return Hook(place, sweep.load_code(section.function, section.depends_on), section.timeout)


class SetupView:
    """What `setup` sees of a row. That is in the answer's key, so it leaves out the target's columns where it can."""

    def __init__(self, section: SetupSection, code: Code, of_the_target: Collection[str]) -> None:
        self.columns = section.columns
        named = strings_used_by(code.function, code.file.data, [module.data for module in code.modules])
        self._withheld = set(of_the_target) - named

    def of(self, row: Row) -> Row:
        """Sorted and without nulls, so that it is the same from any format."""
        names = row.keys() - self._withheld if self.columns is None else row.keys() & set(self.columns)
        return {name: row[name] for name in sorted(names) if row[name] is not None}
