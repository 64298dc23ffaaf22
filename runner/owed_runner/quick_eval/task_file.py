"""Chooses the prompt, the target and the grader for a file of tasks that no sweep describes.

It goes by the columns' names and by the targets. It says what it chose, and where that would be a guess, it asks.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator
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
_ONE_OPTION = re.compile(r"(?:(?:option|choice)[ _]?)?[a-j]|(?:option|choice)[ _]?\d", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+−]?\$?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+|/\d+)?\s*")
_AFTER_WORKING = "####"
"""What comes before the final answer in GSM8K, and in the many sets that follow its format."""
_ASK_FOR_A_LETTER = 'End with a line of the form "Answer: X", where X is the letter of the right option.'
log = logging.getLogger("owed")


def keys_for_source(location: str, options: EvalOptions) -> dict[str, object]:
    """The keys of a benchmark with this source, where the options don't give them."""
    file = _TaskFile(Source(location, split=options.get("split"), subset=options.get("subset")))
    keys, grader = given(options, "prompt", "target", "extract"), options.get("grader")
    if "prompt" not in keys:
        keys |= file.prompt_keys(uses_likelihood=bool(options.get("likelihood")))
    if choices := file.choices(keys.get("prompt")):
        keys["choices"] = choices
    if "target" not in keys and (target := file.target(is_needed=".py:" not in (grader or ""))):
        keys["target"] = target
    if not options.get("likelihood"):
        grader = grader or ("exact" if choices else file.grader_for(str(keys["target"]), bool(options.get("prompt"))))
        keys["graders"] = [grader]
        if grader == "numeric":
            keys.setdefault("extract", "last_number")
    if shots := options.get("fewshot"):
        keys["fewshot"] = {"n": shots, "source": location}
    chosen = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    log.info("%s is read with %s.", location, chosen)
    return {"source": location, **keys}


class _TaskFile:
    """A source whose rows are read again for each question about them, since it may be too large to hold."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._columns = list({name: None for task in self._tasks() for name in task.row})
        self._chat = chat = next(iter(self._among(["messages"])), "")
        self._ends_in_its_answer = all(_ends_in_a_reply(task.row.get(chat)) for task in self._tasks())

    def prompt_keys(self, uses_likelihood: bool) -> dict[str, object]:
        if len(fitting := self._among(_PROMPTS)) != 1 or self._among(_CONTEXT):
            raise self._cannot_tell("the whole prompt", "--prompt")
        if self._chat:
            return {"messages": _template(self._chat + "[:-1]" * self._ends_in_its_answer)}
        question, options = _template(_variable(fitting[0])), _template("lettered")
        if not self.choices(options):
            return {"prompt": question}
        return {
            "prompt": f"{question}\n{options}\nAnswer:"
            if uses_likelihood
            else f"{question}\n\n{options}\n\n{_ASK_FOR_A_LETTER}"
        }

    def choices(self, prompt: object) -> str | list[str] | None:
        """Columns such as `a` and `b` may be anything, so they are options only under a prompt that lists those."""
        if listed := self._among(_CHOICES):
            return _template(_variable(listed[0]))
        columns = sorted((each for each in self._columns if _ONE_OPTION.fullmatch(each)), key=str.casefold)
        return (
            [_template(_variable(each)) for each in columns] if len(columns) > 1 and "lettered" in str(prompt) else None
        )

    def target(self, is_needed: bool) -> str | None:
        fitting = self._among(_TARGETS) or self._among(_OTHER_TARGETS)
        if not fitting and self._ends_in_its_answer:
            return _template(f"{self._chat}[-1].content")
        if len(fitting) != 1:
            if is_needed:
                raise self._cannot_tell("the right answer", "--target")
            return None
        if all(_AFTER_WORKING in str(task.row.get(fitting[0])) for task in self._tasks()):
            return _template(f"{_variable(fitting[0])}.split('{_AFTER_WORKING}')[-1] | trim")
        return _template(_variable(fitting[0]))

    def grader_for(self, target: str, has_own_prompt: bool) -> str:
        """The grader that these targets call for. A wrong one would give a score that only looks low."""
        template = Template(target, "target")
        numbers, letters, others = 0, 0, list[str]()
        for task in match_column_names(self._tasks(), template.columns, Findings()):
            value = template.value_of(task)
            if isinstance(value, dict):
                raise InputError(
                    f"{task.place}: the target is a table. Give the part that is the answer with --target."
                )
            if not str(value).strip():
                raise InputError(f"{task.place}: the target is blank. Mend that row.")
            if _NUMBER.fullmatch(str(value)):
                numbers += 1
            else:
                letters += bool(re.fullmatch("[A-J]", str(value).strip()))
                others.append(task.place if others else f"{task.place} has {value!r:.60}")
        if letters and letters == len(others) and not numbers and len(self._columns) > 2 and not has_own_prompt:
            raise self._cannot_tell("an option, though the targets are letters", "--prompt")
        if others and numbers > len(others):
            raise InputError(
                f"most targets are numbers, but {others[0]}. Mend that, or choose a grader, such as --grader math."
            )
        return "normalized" if others else "numeric"

    def _tasks(self) -> Iterator[Located]:
        mirror = hub_mirror_from_environment() if self._source.is_on_hub else None
        return read_rows(self._source, Path.cwd(), Findings(), mirror)

    def _among(self, names: Collection[str]) -> list[str]:
        return [each for each in self._columns if each.casefold() in names]

    def _cannot_tell(self, what: str, flag: str) -> InputError:
        example = self._columns[-1 if flag == "--target" else 0] if self._columns else ""
        return InputError(
            f"{self._source.location} has the columns {listing(self._columns)}, and their names don't say which is "
            f"{what}. Give a template, like {flag} '{_template(example if example.isidentifier() else 'question')}'."
        )


def _variable(column: str) -> str:
    return column if column.isidentifier() else f"row[{column!r}]"


def _template(expression: str) -> str:
    return f"{{{{ {expression} }}}}"


def _ends_in_a_reply(messages: object) -> bool:
    last = messages[-1] if isinstance(messages, list) and messages else None
    return isinstance(last, dict) and last.get("role") == "assistant"
