"""A scripted proposer, and a model whose sums depend on its system prompt."""

import json
import re

from support.endpoint import prompt_of, said

GENERAL = 'import re, sys\n# It adds.\nprint(sum(map(int, re.findall(r"\\d+", sys.stdin.read()))))'


def is_strategy(request):
    return prompt_of(request).startswith("You set the strategy")


def round_of(request):
    return int(re.search(r"round (\d+)", prompt_of(request))[1])


def strategy(*instructions, **rest):
    return said(json.dumps({"directives": [{"instruction": each, "refine": True} for each in instructions], **rest}))


def memoriser(request):
    shown = re.findall(r"Input:\n```\n(.*)\n```\nExpected:\n```\n(.*)\n```", prompt_of(request))
    return f"import sys\nprint({dict(shown)!r}.get(sys.stdin.read(), 0))"


def memorises_and_then_generalises(request):
    if is_strategy(request):
        return strategy("try", notes=f"note {round_of(request)}")
    return said(f"Here:\n```python\n{memoriser(request) if round_of(request) == 1 else GENERAL}\n```")


def better_guidance_each_round(request):
    """The model gets a sum right if its first number is, modulo 3, below the guidance's level."""
    if request["model"] == "m":
        level = int(re.search(r"level (\d+)", request["messages"][0]["content"])[1])
        first, second = map(int, re.findall(r"\d+", prompt_of(request)))
        return said(str(first + second if first % 3 < level else -first))
    if request["model"] == "judge":
        return said("VERDICT: PASS")
    if is_strategy(request):
        return strategy("try", notes=f"note {round_of(request)}")
    return said(f"````markdown\n# Sums\nUse level {round_of(request)}. {{{{ answer }}}} <b>\x1b[2J\n````")
