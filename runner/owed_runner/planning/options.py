"""What one invocation asks for, beside the sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.planning.cells import Cell, Matrix


@dataclass(frozen=True)
class Options:
    models: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    limit: int | None = None
    reinfer: bool = False
    strict: bool = False
    max_infer: int | None = None
    retry_failed: bool = False

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError("--limit must be 1 or more.")
        if self.max_infer is not None and self.max_infer < 0:
            raise InputError("--max-infer must be 0 or more.")

    def select(self, matrix: Matrix) -> list[Cell]:
        label = matrix.sweep.label
        for kind, names, known in (
            ("model", self.models, matrix.models),
            ("benchmark", self.benchmarks, matrix.benchmarks),
        ):
            for name in names:
                if name not in known:
                    raise InputError(f"--{kind} {name}: {label} has no such {kind}. {suggest(name, known)}")
        cells = [
            cell
            for cell in matrix.cells
            if (not self.models or cell.model.name in self.models)
            and (not self.benchmarks or cell.benchmark.name in self.benchmarks)
        ]
        if not cells:
            raise InputError(f"that selects no cell of {label}, which has {listing(c.name for c in matrix.cells)}.")
        return cells
