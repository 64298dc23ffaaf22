"""What the `code` grader runs in its sandbox: the program, and then proof that it got to its end.

The proof is a word that comes on standard input, so it is in no file or variable that the program is handed.
This imports nothing of ours, and must suit any Python 3.
"""

import os
import runpy
import sys

PROGRAM = "owed_program.py"
PUT_ASIDE = ".main.py"
"""The trial's own main.py, whose name this file has until it runs."""


def _lines_of(exit: SystemExit) -> str:
    """The program's lines that were running. 0 stands for code that it made or wrote."""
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
    proof, out, write, leave = sys.stdin.buffer.read(), os.dup(1), os.write, os._exit
    ending = "end"
    if os.path.exists(PUT_ASIDE):
        os.replace(PUT_ASIDE, "main.py")
    try:
        runpy.run_path(PROGRAM, run_name="__main__")
    except SystemExit as exit:
        if exit.code not in (0, None):
            raise
        ending = "exit " + _lines_of(exit)
    write(out, proof + ending.encode() + b"\n")
    leave(0)  # It does not wait for threads that the program has left running.


if __name__ == "__main__":
    _main()
