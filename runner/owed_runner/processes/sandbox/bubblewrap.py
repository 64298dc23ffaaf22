"""The command line of bubblewrap: no network, no other process, and of the host's files only programs and libraries."""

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
_OF_A_PREFIX = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_OF_ETC = ("ld.so.cache", "alternatives", "localtime")
_APART = "--die-with-parent --unshare-net --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --cap-drop ALL"


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    users: range
    """Root is exempt from the kernel's limit on processes, so its programs each run as one of these. Else empty."""

    def user(self) -> int:
        return secrets.choice(self.users) if self.users else 0

    @property
    def counts_its_own_processes(self) -> bool:
        """Before Linux 5.14, a user's count takes in all that they run outside the sandbox too."""
        return bool(self.users) or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)

    def command(self, limits: Limits) -> list[str]:
        command = [self.program, *_APART.split(), "--proc", "/proc", "--dev", "/dev", *_visible()]
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if self.users else ["--unshare-user"]
        for folder in (FOLDER, "/dev/shm"):  # multiprocessing keeps its locks in the second.
            command += ["--size", str(limits.disk_mb * MB)] if "--size" in _usage(self.program) else []
            command += ["--perms", "1777", "--tmpfs", folder]
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER, "--"]


def ways() -> list[Bubblewrap]:
    """The best first. Root in a container may be allowed only the other."""
    if (program := shutil.which("bwrap")) is None:
        raise SandboxError("bwrap is not on the PATH")
    return [Bubblewrap(program, users) for users in dict.fromkeys([_spare_users(), range(0)])]


def _spare_users() -> range:
    """Ids that root can take, far above those of real accounts."""
    mapping = Path("/proc/self/uid_map")
    if os.geteuid() or not mapping.exists():
        return range(0)
    spans = [[int(field) for field in line.split()] for line in mapping.read_text().splitlines()]
    first, _, count = max(spans, key=lambda span: span[2])
    count = min(count, 1 << 30)
    return range(first + count // 2, first + count * 3 // 4) if count > 1000 else range(0)


@cache
def _usage(program: str) -> str:
    return subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace").stdout


@cache
def _visible() -> list[str]:
    """The system's software and this Python, read-only. Not a whole prefix, which may be someone's project."""
    prefixes = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}
    paths = [Path(prefix, name) for prefix in prefixes for name in _OF_A_PREFIX]
    paths += [Path("/etc", name) for name in _OF_ETC]
    bound = sorted(path for path in paths if path.exists() and not any(map(paths.__contains__, path.parents)))
    links = [link for link in _links(Path(sys.executable)) if not any(map(link.is_relative_to, bound))]
    folders = sorted({folder for path in [*bound, *links] for folder in path.parents[:-1]})
    arguments = [word for folder in folders for word in ("--dir", str(folder))]
    arguments += [word for path in bound for word in ("--ro-bind", str(path), str(path))]
    return arguments + [word for link in links for word in ("--symlink", os.path.realpath(link), str(link))]


def _links(path: Path) -> Iterator[Path]:
    """On the way from an environment's `python` to the real one."""
    while path.is_symlink():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink()))
