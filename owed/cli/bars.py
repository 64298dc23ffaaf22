"""The live display: a bar for each cell."""

from collections import defaultdict

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from owed.cli.console import inert
from owed.cli.pace import Figures, Pace
from owed_runner.running.progress import CellProgress, Progress

_WIDE = 110


def bars(progress: Progress, counts: Figures) -> Live:
    terminal = Console(stderr=True)
    paces: dict[str, Pace] = defaultdict(Pace)

    def render() -> RenderableType:
        cells = list(progress.cells)
        shown = _most_lively(cells, max(1, terminal.height - 4))
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(no_wrap=True, max_width=terminal.width * 3 // 8)
        table.add_column(ratio=1, min_width=8)
        table.add_column(no_wrap=True, justify="right")
        table.add_column(no_wrap=True, width=24)

        def add(name: str, own: list[CellProgress], state: str) -> None:
            done, total = sum(cell.graded for cell in own), sum(cell.to_grade for cell in own)
            paced = "  ".join(paces[name].describe(done, total))
            figures = counts(own) if terminal.width >= _WIDE else f"{done:,}/{total:,}"
            table.add_row(Text(inert(name)), ProgressBar(total, done), Text(figures), Text(state or paced, "dim"))

        for cell in shown:
            add(cell.name, [cell], progress.states.get(cell.model, "") if cell.inferred < cell.to_infer else "")
        if len(cells) > 1:
            add(f"all {len(cells):,} cells", cells, "")
        tested = {cell.model for cell in cells if cell.to_infer}
        notes = [f"{model}: {state}" for model, state in dict(progress.states).items() if model not in tested]
        notes += [progress.phase] * (progress.phase != "running")
        return Group(table, *(Text(inert(note), "dim") for note in notes))

    return Live(console=terminal, get_renderable=render, refresh_per_second=5, transient=True, redirect_stdout=False)


def _most_lively(cells: list[CellProgress], most: int) -> list[CellProgress]:
    """Where not all fit on the screen: those under way, then those waiting, then those done."""
    by_interest = sorted(cells, key=lambda cell: (cell.graded >= cell.to_grade, not (cell.inferred or cell.graded)))
    kept = {id(cell) for cell in by_interest[:most]}
    return [cell for cell in cells if id(cell) in kept]
