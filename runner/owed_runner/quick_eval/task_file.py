"""Chooses the prompt, the target and the grader for a file of tasks that no sweep describes.

It goes by the columns' names and by the targets. It says what it chose, and where two columns would fit, it asks.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Located
from owed_loaders.sources import Findings, Source, read_rows
from owed_runner.quick_eval.options import EvalOptions, given
from owed_runner.sweep.file import hub_mirror_from_environment
from owed_runner.sweep.templates import Template
from owed_runner.tasks.columns import match_column_names

_PROMPTS = ("question", "prompt", "problem", "input", "query", "instruction", "messages")
_CONTEXT = ("context", "passage", "system")
"""A question needs these, and nothing says where in the prompt they go."""
_TARGETS, _OTHER_TARGETS = ("answer", "target", "answers"), ("expected", "gold", "label", "reference", "output")
_CHOICES = ("choices", "options")
_NUMBER = re.compile(r"\s*[-+−]?\$?(\d[\d,]*\.?\d*|\.\d+)\s*")
_AFTER_WORKING = "####"
"""What comes before the final answer in GSM8K, and in the many sets that follow its format."""
_ASK_FOR_A_LETTER = 'End with a line of the form "Answer: X", where X is the letter of the right option.'
log = logging.getLogger("owed")


def keys_for_source(location: str, options: EvalOptions) -> dict[str, object]:
    """The keys of a benchmark with this source, where the options don't give them."""
    source = Source(location, split=options.get("split"), subset=options.get("subset"))
    columns = list({name: None for task in _rows(source) for name in task.row})
    keys: dict[str, object] = {"source": location, **given(options, "prompt", "target", "extract")}
    choices, grader = next(iter(_among(columns, _CHOICES)), None), options.get("grader")
    if "prompt" not in keys:
        keys |= _prompt_keys(location, columns, choices is not None, bool(options.get("likelihood")))
    if choices:
        keys["choices"] = f"{{{{ {_variable(choices)} }}}}"
    if "target" not in keys:
        fitting = _among(columns, _TARGETS) or _among(columns, _OTHER_TARGETS)
        if len(fitting) == 1:
            keys["target"] = _target_in(fitting[0], source)
        elif ".py:" not in (grader or ""):
            raise _cannot_tell(location, columns, "the right answer", "--target")
    if not options.get("likelihood"):
        is_numeric = not (grader or choices) and all(map(_NUMBER.fullmatch, _rendered(str(keys["target"]), source)))
        keys["graders"] = [grader := grader or ("exact" if choices else "numeric" if is_numeric else "normalized")]
        if grader == "numeric":
            keys.setdefault("extract", "last_number")
    if shots := options.get("fewshot"):
        keys["fewshot"] = {"n": shots, "source": location}
    chosen = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if key != "source"]
    log.info("%s is read with %s.", location, ", ".join(chosen))
    return keys


def _rows(source: Source) -> Iterator[Located]:
    return read_rows(source, Path.cwd(), Findings(), hub_mirror_from_environment() if source.is_on_hub else None)


def _among(columns: Sequence[str], names: Collection[str]) -> list[str]:
    return [each for each in columns if each.strip().casefold() in names]


def _variable(column: str) -> str:
    return column if column.isidentifier() else f"row[{column!r}]"


def _prompt_keys(location: str, columns: Sequence[str], has_choices: bool, is_scored: bool) -> dict[str, object]:
    if len(fitting := _among(columns, _PROMPTS)) != 1 or _among(columns, _CONTEXT):
        raise _cannot_tell(location, columns, "the whole prompt", "--prompt")
    question = f"{{{{ {_variable(fitting[0])} }}}}"
    if has_choices and is_scored:
        return {"prompt": f"{question}\n{{{{ lettered }}}}\nAnswer:"}
    if has_choices:
        return {"prompt": f"{question}\n\n{{{{ lettered }}}}\n\n{_ASK_FOR_A_LETTER}"}
    return {"messages" if _among(fitting, ["messages"]) else "prompt": question}


def _target_in(column: str, source: Source) -> str:
    if all(_AFTER_WORKING in str(task.row.get(column)) for task in _rows(source)):
        return f"{{{{ {_variable(column)}.split('{_AFTER_WORKING}')[-1] | trim }}}}"
    return f"{{{{ {_variable(column)} }}}}"


def _rendered(target: str, source: Source) -> Iterator[str]:
    template = Template(target, "target")
    return map(template.render_task, match_column_names(_rows(source), template.columns, Findings()))


def _cannot_tell(location: str, columns: Sequence[str], what: str, flag: str) -> InputError:
    example = columns[-1 if flag == "--target" else 0] if columns else "question"
    return InputError(
        f"{location} has the columns {listing(columns)}, and their names don't say which one is {what}. "
        f"Give a template, like {flag} '{{{{ {example if example.isidentifier() else 'question'} }}}}'."
    )
