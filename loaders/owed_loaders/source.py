"""What names a source, and what reading one finds besides its rows."""

from dataclasses import dataclass, field, fields

from owed_loaders.errors import InputError


@dataclass(frozen=True)
class Source:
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
        """Refuse any other option, since one that is ignored hides a mistake."""
        for option in fields(self):
            if option.name not in ("location", "format", *options) and getattr(self, option.name) is not None:
                raise InputError(f"{name} is {kind}, to which `{option.name}` doesn't apply. Remove `{option.name}`.")


@dataclass
class Findings:
    """What reading a source found besides its rows. It is complete once they have all been read."""

    notices: list[str] = field(default_factory=list)
    commit: str | None = None
    """The hub commit that the rows came from."""

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)


def cause(error: BaseException) -> str:
    """A library's complaint, cut to fit inside a one-line message."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join("".join(each if each.isprintable() else " " for each in text[:300]).split()).rstrip(".")
