"""What a program may use, and how it ended."""

from dataclasses import dataclass

MB = 1 << 20


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0
    memory_mb: int = 2048
    output_mb: float = 4.0
    processes: int = 64
    disk_mb: int = 256


@dataclass(frozen=True)
class Ran:
    exit: int
    stdout: bytes
    stderr: bytes
    exceeded: str | None = None
    """The limit for which it was killed, in words."""


class SandboxError(Exception):
    """The program never started, so this says nothing about it."""
