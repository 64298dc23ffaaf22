"""Renders a task's row into the messages that the model gets, and the targets that its answer is compared with."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.models.request import Message
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.cell_lists import list_in, plain_items
from owed_runner.sweep.templates import Template, list_from
from owed_runner.tasks import choices
from owed_runner.tasks.choices import Choices, TaskOptions
from owed_runner.tasks.fewshot import Example, Examples
from owed_runner.tasks.files import TaskFiles
from owed_runner.tasks.rendered import Rendered
from owed_runner.tasks.tools import render_tools

_ROLES = ("system", "developer", "user", "assistant", "tool")
_SYSTEM_ROLES = ("system", "developer")
_OPENS_A_LIST = re.compile(r"""\s*+\[\s*+\{?["']""")
_ENDS_IN_PARSE_LIST = re.compile(r"\|\s*+parse_list\s*+\}\}\s*+\Z")


class Conversation(msgspec.Struct, frozen=True):
    """The templates of a benchmark's `messages` and `prompt`, in order."""

    turns: Sequence[tuple[str | None, Template]]
    """Each turn's role and template. A template with no role gives a list of messages from the row."""
    is_followed: bool = False
    """Whether the benchmark's `turns` come after it."""

    @property
    def templates(self) -> list[Template]:
        return [template for _, template in self.turns]

    def render(self, task: Located) -> list[Message]:
        messages: list[Message] = []
        for role, template in self.turns:
            messages += [Message(role, template.render_task(task))] if role else _messages_from_row(template, task)
        if not self.is_followed and role is None and messages[-1].role == "assistant":
            raise InputError(
                f"{template.field} ends in the assistant's turn on {task.place}, which would hand the model its "
                'answer. Leave it out, like messages = "{{ messages[:-1] }}".'
            )
        return messages


def _messages_from_row(template: Template, task: Located) -> list[Message]:
    try:
        messages = msgspec.convert(list_from(template, task, "messages"), list[Message])
    except msgspec.ValidationError as error:
        raise InputError(f"{template.field}: on {task.place}, a message needs a role and a content: {error}.") from None
    for message in messages:
        if message.role not in _ROLES:
            raise InputError(f'{template.field}: {task.place} has the role "{message.role}". Use {", ".join(_ROLES)}.')
    return messages


def _user_turns(templates: Sequence[Template], task: Located) -> list[str]:
    """Each template gives one turn, or a list of them. If there is only one, text that spells such a list counts."""
    turns: list[Json] = []
    for template in templates:
        value = template.value_of(task)
        if len(templates) == 1 and isinstance(value, str):
            if (spelt := list_in(value, task.place)) is not None:
                value = value if spelt and not any(isinstance(each, str | dict) for each in spelt) else spelt
            elif _OPENS_A_LIST.match(value):
                raise InputError(
                    f"{template.field}: on {task.place}, {value!r:.80} begins like a list, but is none. "
                    "Mend that row. If the text is one turn, put its column in a list, as in {{ [question] }}."
                )
        turns += value if isinstance(value, list) else [value]
    texts = [turn.get("content") if isinstance(turn, dict) and turn.get("role") == "user" else turn for turn in turns]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        field = templates[0].field.removesuffix(".0")
        raise InputError(
            f"{field} must give the text of each of the user's turns, but on {task.place} it gives {turns!r:.80}. "
            "Mend that row, or leave it out with where."
        )
    return list(map(str, texts))


class PromptRenderer:
    """Holds one benchmark's templates, and renders its tasks and few-shot examples with them."""

    def __init__(self, section: BenchmarkSection, place: str, files: TaskFiles) -> None:
        self._section, self._place, self._files = section, place, files
        self._system = self._templates("system", section.system)
        self.targets = self._templates("target", section.target)
        self._gold = self._templates("gold", section.gold)
        self._example_answer = self._templates("fewshot.answer", section.fewshot.answer if section.fewshot else None)
        key = "likelihood_prompt" if section.likelihood and section.likelihood_prompt else "prompt"
        self._prompt: str | None = getattr(section, key)
        turns = [
            (turn.role, self._templates(f"messages.{number}", turn.content)[0])
            for number, turn in enumerate(section.messages)
        ]
        turns += [("user", each) for each in self._templates(key, self._prompt)]
        self._conversation = Conversation(turns, is_followed=bool(section.turns))
        self._turns = self._templates("turns", section.turns)
        self._tools: list[Template | Json] = [
            self._templates("tools", each)[0] if isinstance(each, str) else each for each in section.tools or ()
        ]
        self._null_is_no_call = section.grades_tool_calls
        options = self._templates("choices", section.choices)
        self._continuation = self._templates("continuation", section.continuation)
        asking = self._conversation.templates or self._turns
        question = sorted(_columns(asking) - _columns(options) - set(choices.VARIABLES))
        settings = section.shuffle, section.target_as, place, section.likelihood != "text"
        self._choices = Choices(options, question, *settings) if options else None
        self._alternative_types = section.alternative_target_types
        self._takes_row_messages = any(role is None for role, _ in turns)
        self.first_with_media: str | None = None
        """The place of the first task rendered so far whose own messages hold an image, or another part than text."""
        self.examples: Examples | None = None
        """Set by `TaskSource` afterwards, since the examples are themselves rendered by this object."""
        if section.shuffle is not None and section.likelihood != "text" and not self._shows_options:
            raise InputError(f"{place} shuffles its choices, but its prompt doesn't show them. Use {{{{ lettered }}}}.")
        if options and self._continuation and choices.OWN_OPTION not in _columns(self._per_option_templates):
            raise InputError(
                f"{place} has choices and a continuation, but neither that nor its prompt differs between the options. "
                f"Use {{{{ {choices.OWN_OPTION} }}}} in one of them."
            )

    @cached_property
    def request_templates(self) -> list[Template]:
        """The templates that shape a request."""
        options = self._choices.templates if self._choices else ()
        tools = [each for each in self._tools if isinstance(each, Template)]
        return [*self._per_option_templates, *self._turns, *tools, *options, *self._files.templates]

    @property
    def extra_variables(self) -> Sequence[str]:
        """The variables that the request's templates get in addition to the row's columns."""
        return (*choices.VARIABLES, *[choices.OWN_OPTION] * len(self._continuation)) if self._choices else ()

    @property
    def target_only_columns(self) -> set[str]:
        """The columns that the targets use and the request does not."""
        return _columns(self.targets) - _columns(self.request_templates)

    @property
    def example_columns(self) -> set[str]:
        """The columns that rendering a few-shot example needs."""
        shown = [each for each in self.request_templates if each not in (*self._turns, *self._tools)]
        return _columns([*shown, *self.targets, *self._example_answer])

    @property
    def identity(self) -> dict[str, Json]:
        """The templates' part of the recipe.

        Keys hash the rendered text instead, so a template that is reworded to the same effect costs nothing.
        """
        written = self._section.pick({"system", "choices", "shuffle", "likelihood", "continuation", "turns", "tools"})
        written["messages"] = [turn.pick({"role", "content"}) for turn in self._section.messages]
        written["task_files"] = self._section.files
        parts = written | {"prompt": self._prompt, "fewshot": self.examples.identity if self.examples else None}
        return {key: value for key, value in parts.items() if value not in (None, [])}

    def render(self, task: Located, group: str = "") -> Rendered:
        """Render one task. Its few-shot examples are drawn from `group`."""
        options = self._choices.options_for(task) if self._choices else None
        extended = task._replace(row=task.row | options.variables()) if options else task
        targets = self._targets(task, options)
        first, files = targets[0] if targets else None, self._files.digests_for(task) if self._files.templates else ()
        if not self._continuation:
            continuations = tuple(self._continuations(options)) if options else ()
            rendered = Rendered(self._messages(extended, group), first, tuple(targets[1:]), continuations, *files)
            if self._turns or self._tools:
                rendered = self._with_turns_and_tools(rendered, extended)
            if options and not self._section.likelihood:
                return msgspec.structs.replace(rendered, options=tuple(options.shown))
            return rendered
        variants = _for_each_option(extended, options)
        contexts = self._contexts(variants, group)
        continuations = tuple(self._continuation[0].render_task(each) for each in variants)
        if not all(continuations):
            raise InputError(f"{self._place}.continuation is empty on {task.place}. Mend that row, or leave it out.")
        rendered = Rendered(contexts[0], first, tuple(targets[1:]), continuations, *files)
        differ = any(each != contexts[0] for each in contexts)
        return msgspec.structs.replace(rendered, contexts=contexts) if differ else rendered

    def _with_turns_and_tools(self, rendered: Rendered, task: Located) -> Rendered:
        """Add the task's turns and tools.

        The first of `turns` joins the first request, unless that already ends in a user's or a tool's message.
        """
        messages, turns = rendered.messages, _user_turns(self._turns, task) if self._turns else []
        if turns and not (messages and messages[-1].role in ("user", "tool")):
            messages += (Message("user", turns.pop(0)),)
        tools = render_tools(self._tools, task, f"{self._place}.tools")
        return msgspec.structs.replace(rendered, messages=messages, tools=tools, later_turns=tuple(turns))

    def _messages(self, task: Located, group: str, question_of_examples: Located | None = None) -> tuple[Message, ...]:
        """All that is sent for a task. Its examples are drawn for `question_of_examples`, if that is given."""
        messages = self._conversation.render(task)
        if self._takes_row_messages and not self.first_with_media and any(each.has_media for each in messages):
            self.first_with_media = task.place
        if self.examples:
            opening = sum(message.role in _SYSTEM_ROLES for message in messages[:1])
            drawn_for = self._conversation.render(question_of_examples)[opening:] if question_of_examples else None
            messages[opening:] = self.examples.prepend(messages[opening:], group, task, drawn_for)
        if self._system and (system := self._system[0].render_task(task)):
            messages.insert(0, Message("system", system))
        return tuple(messages)

    def _contexts(self, variants: Sequence[Located], group: str) -> tuple[tuple[Message, ...], ...]:
        """Each option's messages. All get the same examples, which must not hold the task with any of its options."""
        examples = self.examples
        known = (each for each in variants if examples and examples.contains_question(self._conversation.render(each)))
        drawn_for = next(known, variants[0])
        return tuple(self._messages(each, group, drawn_for) for each in variants)

    def gold(self, task: Located, target: str | None) -> str | None:
        """A reference reply that ought to pass: the `gold` template, or else the target written as a reply."""
        if self._gold:
            return self._gold[0].render_task(task._replace(row={"target": target} | task.row))
        if self._null_is_no_call and target is not None and not target.strip():
            return "[]"
        return None if target is None else self._section.target_as_reply(target)

    def example(self, task: Located, group: str) -> Example:
        """Render a row as a few-shot example, with the answer to show."""
        options = self._choices.options_for(task) if self._choices else None
        row = task.row | options.variables() if options else task.row
        targets = self._targets(task, options)
        if self._continuation and (targets or not options):  # An example is the task's right pair.
            pair = _for_each_option(task._replace(row=row), options)[
                options.letters.index(targets[0]) if options else 0
            ]
            return Example(self._question(pair), self._continuation[0].render_task(pair).removeprefix(" "), group)
        question = self._question(task._replace(row=row))
        if options and targets and self._section.likelihood:  # An example ends as its right continuation would.
            return Example(question, self._continuations(options)[options.letters.index(targets[0])], group)
        if self._example_answer:
            extended = task._replace(row=row | {"target": targets[0]} if targets else row)
            return Example(question, self._example_answer[0].render_task(extended), group)
        if not targets:
            raise InputError(f"{self._place}.fewshot needs an answer to show. Give it a template, or a target.")
        return Example(question, self._section.target_as_reply(targets[0]), group)

    def _question(self, example: Located) -> list[Message]:
        return [each for each in self._conversation.render(example) if each.role not in _SYSTEM_ROLES]

    @property
    def _per_option_templates(self) -> list[Template]:
        return [*self._system, *self._conversation.templates, *self._continuation]

    @property
    def _shows_options(self) -> bool:
        return bool({"choices", "lettered"} & _columns([*self._system, *self._conversation.templates, *self._turns]))

    def _targets(self, task: Located, options: TaskOptions | None) -> list[str]:
        """Every acceptable target of a task, without repeats. With choices, they are letters."""
        texts: list[str] = []
        for template in self.targets:
            value = [] if self._null_is_no_call and template.is_null_on(task) else template.value_of(task)
            if isinstance(value, str):
                texts.append(value)
            elif isinstance(value, list) and value and all(type(each) in self._alternative_types for each in value):
                texts += map(str, value)
            elif isinstance(value, list) and self._asks_for_any_item(template) and (items := plain_items(value)):
                texts += items
            else:
                texts.append(json.dumps(value, ensure_ascii=False, sort_keys=True))
        if self._choices and options:
            texts = [letter for text in texts for letter in self._choices.right_letters(text, options, task)]
        return list(dict.fromkeys(texts)) if len(texts) > 1 else texts

    def _asks_for_any_item(self, target: Template) -> bool:
        return bool(self._alternative_types and _ENDS_IN_PARSE_LIST.search(target.text))

    def _continuations(self, options: TaskOptions) -> list[str]:
        """The texts whose likelihoods are compared. There are none unless `likelihood` is set."""
        how = self._section.likelihood
        return options.shown if how == "text" else options.letters if how == "letter" else []

    def _templates(self, key: str, written: str | Iterable[str] | None) -> list[Template]:
        """Compile the template or templates under one key of the section."""
        texts = [written] if isinstance(written, str) else list(written or ())
        numbered = len(texts) > 1
        read = {"read": self._files.read_for_grader if key in ("target", "gold") else self._files.read_for_model}
        return [Template(text, f"{self._place}.{key}{f'.{at}' * numbered}", read) for at, text in enumerate(texts)]


def _for_each_option(task: Located, options: TaskOptions | None) -> list[Located]:
    """The task once for each option, with that option in its row. Without options, it is the task alone."""
    return [task._replace(row=task.row | {choices.OWN_OPTION: text}) for text in options.shown] if options else [task]


def _columns(templates: Iterable[Template]) -> set[str]:
    return {name for template in templates for name in template.columns}
