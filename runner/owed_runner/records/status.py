"""How a call, an answer or a grade ended."""

from enum import StrEnum


class Status(StrEnum):
    """In order of precedence: among the records of one key, the earliest here counts."""

    OK = "ok"
    FAILED = "failed"
    """Final, and against the model: its prompt was too long, or was filtered."""
    TIMEOUT = "timeout"
    """Against the model, and final until the benchmark's timeout is raised."""
    INFRA_ERROR = "infra_error"
    """Still owed."""
    GRADER_ERROR = "grader_error"
    """The grade is still owed."""

    @property
    def code(self) -> int:
        """Its number in a column in memory. Segments hold the word."""
        return _CODES[self]


_CODES = {status: code for code, status in enumerate(Status)}
ABSENT = len(Status)
"""The code of a key that has no record."""
