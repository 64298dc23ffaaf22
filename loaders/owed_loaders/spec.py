"""The arguments that every reader takes: which source to read, and where to report what it notices."""

from dataclasses import dataclass, field, fields

from owed_loaders.errors import InputError


@dataclass(frozen=True)
class Source:
    """A file, folder, glob, S3 URL or hub dataset, with the options for reading it (see docs/sources.md)."""

    location: str
    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    """The line that holds the header, counted from 1."""
    subset: str | None = None
    split: str | None = None
    revision: str | None = None

    def allow_only(self, *options: str, name: str, kind: str) -> None:
        """Refuse any option but `options`, since an ignored option hides a mistake.

        `name` and `kind` describe the source in the error message.
        """
        for option in fields(self):
            if option.name not in ("location", "format", *options) and getattr(self, option.name) is not None:
                raise InputError(f"{name} is {kind}, to which `{option.name}` doesn't apply. Remove `{option.name}`.")


@dataclass
class Findings:
    """What reading a source found besides its rows. It is complete once all the rows have been read."""

    notices: list[str] = field(default_factory=list)
    commit: str | None = None
    """The hub commit that the rows came from."""

    def note(self, notice: str) -> None:
        """Add a notice for the user, unless it is already there."""
        if notice not in self.notices:
            self.notices.append(notice)
