"""Runs the `code` grader's program inside the sandbox, and then proves that the program got to its end.

The proof is a random token that arrives on standard input, so it is in no file or variable that the program is handed.
This file is sent as text. It imports nothing of ours, and must work on any Python 3.
"""

import os
import runpy
import sys

PROGRAM = "owed_program.py"
RENAMED_MAIN = ".main.py"
"""The sandbox stores this file as main.py, so a main.py of the trial's waits under this name until we start."""


def _lines_on_stack(exit: SystemExit) -> str:
    """List the program's lines that were running when it exited. 0 stands for code that it generated or wrote."""
    lines, entry = [], exit.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if file == PROGRAM:
            lines.append(entry.tb_lineno)
        elif lines and not file.startswith((sys.prefix, sys.base_prefix, "<frozen ")):
            lines.append(0)
        entry = entry.tb_next
    return " ".join(map(str, lines))


def _main() -> None:
    token, out, write, leave = sys.stdin.buffer.read(), os.dup(1), os.write, os._exit
    ending = "end"
    if os.path.exists(RENAMED_MAIN):
        os.replace(RENAMED_MAIN, "main.py")
    try:
        runpy.run_path(PROGRAM, run_name="__main__")
    except SystemExit as exit:
        if exit.code not in (0, None):
            raise
        ending = "exit " + _lines_on_stack(exit)
    write(out, token + ending.encode() + b"\n")
    leave(0)  # It does not wait for threads that the program has left running.


if __name__ == "__main__":
    _main()
