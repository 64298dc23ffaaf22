"""Runs the examples on a page of the manual, in order, in one folder.

- A `toml` block that starts with `# NAME.toml` is saved under that name, or appended if `, continued` follows.
- An `sh` block is run, and must succeed. The `python` blocks of a page are run together, last.
- In a `console` block, each `$` line is run. It must exit with 0, or with N after `# exits N`, and print the lines
  that follow it. `…` stands for anything. Digits may differ, as a real model's scores do between CPUs, except in the
  lines that count what is bought.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.servers import ROOT

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COUNTS_WORK = re.compile(r"to infer|^Attempt |iscard")


def follow(page, folder, replace=None, before=lambda command: None, **environment):
    """`replace` maps texts of the page to stand-ins, and `before` sees each command first. Returns all the output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment, printed, program = os.environ | {"PATH": path} | environment, [], []

    def shell(command, code=0):
        before(command)
        done = subprocess.run(
            ["bash", "-ec", command],
            cwd=folder,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert done.returncode == code, f"{page}: $ {command}\n{done.stdout}"
        printed.append(done.stdout)
        return done.stdout

    text = (ROOT / page).read_text()
    for written, stand_in in (replace or {}).items():
        assert written in text
        text = text.replace(written, stand_in)
    for language, block in _BLOCK.findall(text):
        if language == "toml":
            name, continued = re.match(r"# (\S+\.toml)(, continued)?\n", block).groups()
            with open(folder / name, "a" if continued else "w") as file:
                file.write(f"{block}\n")
        elif language == "python":
            program.append(block)
        elif language == "sh":
            shell(block)
        elif language == "console":
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *shown = step.splitlines()
                code = re.search(r"# exits (\d+)", command)
                _check(shown, shell(command, int(code[1]) if code else 0), command)
    if program:
        (folder / "page.py").write_text("\n".join(program))
        shell("python page.py")
    return "".join(printed)


def _check(shown, output, command):
    lines = [" ".join(line.split()) for line in output.splitlines()]
    for line in filter(None, (" ".join(each.split()) for each in shown)):
        pattern = re.escape(line).replace("…", ".*")
        if not _COUNTS_WORK.search(line):
            pattern = re.sub(r"\d[\d,]*", r"[\\d,]+", pattern)
        assert any(re.fullmatch(pattern, each) for each in lines), f"$ {command}\nlacks: {line}\n\n{output}"
