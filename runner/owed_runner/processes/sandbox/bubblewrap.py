"""Building bubblewrap's command line.

The program gets no network, sees no other process, and of the host's files sees only programs and libraries.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from owed_runner.processes.sandbox.resource_monitor import MB, Limits, SandboxError

FOLDER = "/sandbox"
_PREFIX_ENTRIES = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_ETC_ENTRIES = ("ld.so.cache", "alternatives", "localtime")
_ISOLATION = (
    "--die-with-parent --unshare-net --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --cap-drop ALL"
)


@dataclass(frozen=True)
class Bubblewrap:
    """One way to call bwrap: switching to a spare user id, or in a user namespace."""

    program: str
    users: range
    """User ids for root's programs to run as, since root is exempt from the limit on processes. Empty for others."""

    def pick_user(self) -> int:
        """The user id for one program, or 0 to keep the current user."""
        return secrets.choice(self.users) if self.users else 0

    @property
    def counts_its_own_processes(self) -> bool:
        """Whether the kernel's limit on processes counts only those in the sandbox.

        Before Linux 5.14, a user's count takes in all that they run outside it too.
        """
        return bool(self.users) or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)

    def command(self, limits: Limits) -> list[str]:
        command = [self.program, *_ISOLATION.split(), "--proc", "/proc", "--dev", "/dev", *_read_only_mounts()]
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if self.users else ["--unshare-user"]
        for folder in (FOLDER, "/dev/shm"):  # multiprocessing keeps its locks in the second.
            command += ["--size", str(limits.disk_mb * MB)] if "--size" in _help_text(self.program) else []
            command += ["--perms", "1777", "--tmpfs", folder]
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER, "--"]


def variants() -> list[Bubblewrap]:
    """The ways to call bwrap, best first. Root in a container may be allowed only the user namespace."""
    if (program := shutil.which("bwrap")) is None:
        raise SandboxError("bwrap is not on the PATH")
    return [Bubblewrap(program, users) for users in dict.fromkeys([_spare_users(), range(0)])]


def _spare_users() -> range:
    """User ids that root can switch to, far above those of real accounts."""
    mapping = Path("/proc/self/uid_map")
    if os.geteuid() or not mapping.exists():
        return range(0)
    spans = [[int(field) for field in line.split()] for line in mapping.read_text().splitlines()]
    first, _, count = max(spans, key=lambda span: span[2])
    count = min(count, 1 << 30)
    return range(first + count // 2, first + count * 3 // 4) if count > 1000 else range(0)


@cache
def _help_text(program: str) -> str:
    return subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace").stdout


@cache
def _read_only_mounts() -> list[str]:
    """Arguments that mount the system's software and this Python, but no whole prefix, which may be a project."""
    prefixes = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}
    paths = [Path(prefix, name) for prefix in prefixes for name in _PREFIX_ENTRIES]
    paths += [Path("/etc", name) for name in _ETC_ENTRIES]
    bound = sorted(path for path in paths if path.exists() and not any(map(paths.__contains__, path.parents)))
    links = [link for link in _symlink_chain(Path(sys.executable)) if not any(map(link.is_relative_to, bound))]
    folders = sorted({folder for path in [*bound, *links] for folder in path.parents[:-1]})
    arguments = [word for folder in folders for word in ("--dir", str(folder))]
    arguments += [word for path in bound for word in ("--ro-bind", str(path), str(path))]
    return arguments + [word for link in links for word in ("--symlink", os.path.realpath(link), str(link))]


def _symlink_chain(path: Path) -> Iterator[Path]:
    """The links on the way from a virtual environment's `python` to the real one."""
    while path.is_symlink():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink()))
