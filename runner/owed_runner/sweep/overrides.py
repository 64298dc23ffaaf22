"""`--set KEY=VALUE`: changing a sweep without editing its file."""

import re
import tomllib

from owed_loaders.errors import InputError, suggest

_SETTING = re.compile(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", re.DOTALL)
_STEP = re.compile(r""""([^"]*)"|'([^']*)'|([^.\[\]\s]+)""")
# These take text, so that `revision=2027` needs no second pair of quotes.
_TEXT_KEYS = {"name", "store", "model", "revision", "source", "id", "system", "prompt", "target"}
_TEXT_KEYS |= {"split", "subset", "group_by", "patches"}


def apply(table: dict[str, object], setting: str) -> None:
    """Set one key in place. The value is TOML, or else plain text."""
    match = _SETTING.fullmatch(setting)
    steps = ["".join(groups) for groups in _STEP.findall(match[1])] if match else []
    if not match or not steps:
        raise InputError(f"--set {setting}: write KEY=VALUE, like models.small.concurrency=8.")
    if len(steps) > 2 and steps[0] in ("models", "benchmarks"):
        steps = _with_section_name(steps, table.get(steps[0]))
    node: object = table
    for step in steps[:-1]:
        node = node.setdefault(step, {}) if isinstance(node, dict) else _list(node, step, match[1])[int(step)]
    value = _value(match[2], wants_text=steps[-1] in _TEXT_KEYS and len(steps) in (1, 3))
    if isinstance(node, dict):
        node[steps[-1]] = value
    else:
        _list(node, steps[-1], match[1])[int(steps[-1])] = value


def _with_section_name(steps: list[str], sections: object) -> list[str]:
    """A section's name may hold dots without quotes, as in `models.qwen2.5.gpus`."""
    names = list(sections) if isinstance(sections, dict) else []
    for end in range(len(steps) - 1, 1, -1):
        if (name := ".".join(steps[1:end])) in names:
            return [steps[0], name, *steps[end:]]
    if steps[2:] in (["model"], ["source"], ["preset"], ["agent"]):
        return steps  # This starts a new section.
    raise InputError(
        f'--set {".".join(steps)}: the sweep has no "{steps[1]}" in {steps[0]}. {suggest(steps[1], names)}'
    )


def _list(node: object, index: str, key: str) -> list[object]:
    if isinstance(node, list) and index.isdecimal() and int(index) < len(node):
        return node
    raise InputError(f'--set {key}: the sweep has no table or list that holds "{index}". Set the whole value instead.')


def _value(text: str, wants_text: bool) -> object:
    try:
        parsed = tomllib.loads(f"value = {text}")
    except tomllib.TOMLDecodeError:
        return text
    value = parsed["value"]
    is_text = all(isinstance(each, str) for each in (value if isinstance(value, list) and value else [value]))
    return text if len(parsed) > 1 or (wants_text and not is_text) else value
