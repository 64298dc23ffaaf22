"""run.json: it marks a folder as a run, and carries the version of all that is stored there."""

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.store import Store

FORMAT = 1
SWEEP, VALIDATION, TUNING = "sweep", "validation", "tuning"
_NAME = "run.json"


class _RunFile(msgspec.Struct, omit_defaults=True):
    format: int
    kind: str = SWEEP


def is_run(store: Store) -> bool:
    return kind_of(store) is not None


def kind_of(store: Store) -> str | None:
    """None if no run is here. One in a format that this release doesn't know is refused."""
    data = store.get(_NAME)
    if data is None:
        return None
    where = f"{store.location}/{_NAME}"
    try:
        found = msgspec.json.decode(data, type=_RunFile)
    except (msgspec.DecodeError, UnicodeError):
        store.sizes("attempts")  # A web server has a page for any name, and only a listing shows that it is no store.
        raise InputError(
            f'{where} is damaged, or is not owed\'s. If this is a run of format {FORMAT}, write {{"format": {FORMAT}}} '
            "in it. If not, choose another folder with -o."
        ) from None
    if found.format > FORMAT:
        raise InputError(
            f"{where} says format {found.format}, and this owed reads up to format {FORMAT}. Upgrade owed."
        )
    return found.kind


def mark_as_run(store: Store, kind: str) -> None:
    if not is_run(store):
        store.put(_NAME, msgspec.json.encode(_RunFile(FORMAT, kind)) + b"\n")
