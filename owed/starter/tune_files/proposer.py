"""The proposer. Name a command-line assistant in COMMAND, or a model in eval.toml."""

import json
import subprocess

import owed

COMMAND: list[str] = []
"""A program that reads a prompt from standard input and prints its reply. Give it no tool that reads files."""

SCRIPT = """import re, sys
UNITS = {units}
print(sum(int(n) * UNITS.get(unit, 0) for n, unit in re.findall(r"(\\d+) ?([hms])", sys.stdin.read())))"""


def solve(job: owed.Job) -> str:
    if not COMMAND:
        return rehearse(job.prompt)
    try:
        done = subprocess.run(COMMAND, input=job.prompt, capture_output=True, text=True, cwd=job.workdir)
    except OSError as error:
        raise owed.InfraError(f"{COMMAND[0]} can't be started: {error.strerror}") from None
    if done.returncode:
        raise owed.InfraError(f"{COMMAND[0]} exited with code {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


def rehearse(prompt: str) -> str:
    """Fixed replies, so that the loop can be watched with no key: a script that forgets hours, and then its mend."""
    if prompt.startswith("You set the strategy"):
        instruction = "Mend the failures." if "## The best candidate" in prompt else "Add up the parts."
        return json.dumps({"directives": [{"instruction": instruction, "refine": True}]})
    units = {"h": 3600, "m": 60, "s": 1} if "## The candidate to refine" in prompt else {"m": 60, "s": 1}
    return f"```python\n{SCRIPT.format(units=units)}\n```"
