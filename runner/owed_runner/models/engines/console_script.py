"""Finds an engine's program, and tells a Python package's console script from a wrapper or stand-in of that name."""

import os
import re
import shlex
import shutil
import sys

_MOST_BYTES = 4096
_BOILERPLATE = re.compile(
    r"import (re|sys)|if __name__ == .__main__.:|(el)?if sys\.argv\[0\]\.endswith\(.*\):|sys\.argv\[0\] = .*"
    r"|sys\.exit\(main\(\)\)|#.*|' '''|"
)
_SHELL_START = "'''exec' "
"""pip and uv start the interpreter through the shell if its path is long, has a space, or may move."""
_SIBLING = re.compile(r"""\"\$\(dirname -- .*\)"/'(python[\d.]*)'""")


def find(program: str) -> str | None:
    """The file that an engine's program is on this machine. owed's own environment need not be activated."""
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    return shutil.which(program, path=folders)


def interpreter_of(path: str, module: str) -> list[str] | None:
    """The command of the Python that runs this file, if all that the file does is to call `main` of `module`."""
    try:
        with open(path, "rb") as file:
            text = file.read(_MOST_BYTES).decode()
    except (OSError, UnicodeError):
        return None
    first, *lines = (line.strip() for line in text.split("\n"))
    if not first.startswith("#!") or len(text) == _MOST_BYTES:
        return None
    start = first.removeprefix("#!")
    if lines and lines[0].startswith(_SHELL_START):
        start = lines.pop(0).removeprefix(_SHELL_START).removesuffix(' "$0" "$@"')
    if [line for line in lines if not _BOILERPLATE.fullmatch(line)] != [f"from {module} import main"]:
        return None
    if sibling := _SIBLING.fullmatch(start):
        return [os.path.join(os.path.dirname(os.path.realpath(path)), sibling[1])]
    words = shlex.split(start)
    # With -I or -P, Python would not find a package in the folder that it starts in.
    return None if any(re.match(r"-\w*[IP]", word) for word in words) else words
