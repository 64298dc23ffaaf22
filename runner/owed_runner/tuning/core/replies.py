"""Parses a proposer's replies into a strategy or a candidate, accepting the forms that models really write."""

import ast
import contextlib
import json
import re
import warnings
from dataclasses import dataclass

import msgspec
import yaml

from owed_runner.grading import fences
from owed_runner.sweep.tune import Kind
from owed_runner.tuning.core.evaluator import ProposerReply

_OPENING = re.compile(r"^ {0,3}(`{3,}|~{3,})[ \t]*([\w.]*)[ \t]*\n", re.MULTILINE)
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n(.*))?", re.DOTALL)
_OBJECT = re.compile(r'\{\s*"')
_REFUSAL = re.compile(
    r"(?:(?:(?:I'm|I am) (?:\w+ )?(?:sorry|afraid)|sorry|I apologi[sz]e|(?:my )?apologies|unfortunately|as an AI|no)"
    r"\b.{0,100}?)?\bI(?: can'?t| can ?not| won't| will not| (?:must|have to) decline| refuse"
    r"|(?: would|'d) rather not|(?: am|'m) (?:unable|not able))\b",
    re.IGNORECASE,
)
_MOST_OBJECTS = 200
_OPENS_A_DOCUMENT = ("---", "#")
_CUT_OFF = "it was cut off at the token limit"


@dataclass(frozen=True)
class Malformed:
    """A reply that can't be used, and why."""

    why: str
    unfenced: str | None = None
    """Guidance that lacks only its code fence. It is used if a request to reformat brings nothing better."""


@dataclass(frozen=True)
class Directive:
    """The strategy's instruction for one candidate. With `refine`, its writer is shown the best candidate so far."""

    instruction: str
    refine: bool = False


@dataclass(frozen=True)
class Strategy:
    """The proposer's plan for a round. `look` asks for a look at validation, and `stop` ends the loop."""

    directives: tuple[Directive, ...]
    notes: str = ""
    look: bool = False
    stop: bool = False


class _StrategyJson(msgspec.Struct):
    directives: list[Directive | str] | None = None
    notes: str | list[str] | None = None
    look: bool | None = None
    stop: bool | None = None


def read_strategy(reply: ProposerReply) -> Strategy | Malformed:
    """Parse the last JSON object in the reply that is a valid strategy, whether or not it is in a code fence."""
    found: Strategy | Malformed = Malformed(
        reply.failure or (_CUT_OFF if reply.truncated else "it holds no JSON object")
    )
    end = 0
    for opening in list(_OBJECT.finditer(reply.text))[-_MOST_OBJECTS:]:
        if opening.start() >= end:
            with contextlib.suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder(strict=False).raw_decode(reply.text, opening.start())
                if isinstance(read := _strategy(value), Strategy) or isinstance(found, Malformed):
                    found = read
    return found


def read_candidate(reply: ProposerReply, kind: Kind, takes_prose: bool = False) -> str | Malformed:
    """Extract a candidate's text from a reply.

    A script must parse, and a skill must have front matter. Any prose could pass for guidance, so a refusal or unfenced
    prose is malformed, unless `takes_prose` is set.
    """
    text = reply.text.replace("\r\n", "\n").strip()
    if reply.failure or not text:
        return Malformed(reply.failure or (_CUT_OFF if reply.truncated else "it is empty"))
    found = _script(text, reply.truncated) if kind == "script" else _document(text, reply.truncated)
    if isinstance(found, Malformed):
        return found
    if not found.strip():
        return Malformed("its block is empty")
    if kind == "guidance" and not takes_prose:
        if _REFUSAL.match(found.replace("\u2019", "'")):
            return Malformed("it declines the job")
        if found == text and not text.startswith(_OPENS_A_DOCUMENT):
            return Malformed("it holds no fenced block of Markdown", f"{found}\n")
    return (_skill_error(found) if kind == "skill" else None) or f"{found}\n"


def _strategy(value: object) -> Strategy | Malformed:
    try:
        written = msgspec.convert(value, _StrategyJson, strict=False)
    except msgspec.ValidationError as error:
        return Malformed(f"its JSON has the wrong shape: {error}")
    given = [Directive(each) if isinstance(each, str) else each for each in written.directives or ()]
    directives = tuple(
        Directive(_encodable(each.instruction), each.refine) for each in given if each.instruction.strip()
    )
    if not directives and not written.stop:
        return Malformed("its JSON gives no directive, and does not ask to stop")
    notes = "\n".join(written.notes) if isinstance(written.notes, list) else written.notes or ""
    return Strategy(directives, _encodable(notes), bool(written.look), bool(written.stop))


def _encodable(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can spell but UTF-8 can't."""
    return text.encode(errors="replace").decode().strip()


def _script(text: str, truncated: bool) -> str | Malformed:
    """The whole reply if it is a program, and else its longest valid Python block.

    A shorter block beside it is usually an example of its use.
    """
    if not truncated and not _syntax_error(text) and re.search(r"\b(print|stdout|write)\b", text):
        return text
    blocks = [each for each in fences.blocks(text) if each.closed or not truncated]
    python = [each for each in blocks if each.language.startswith("py")] or [e for e in blocks if not e.language]
    if not python:
        return Malformed(_CUT_OFF if truncated else "it holds no fenced block of Python")
    programs = sorted((each.text for each in python), key=len, reverse=True)
    return next((each for each in programs if not _syntax_error(each)), None) or _syntax_error(programs[0]) or ""


def _syntax_error(program: str) -> Malformed | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(program, "main.py")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return Malformed(f"it is not valid Python: {error}")
    return None


def _document(text: str, truncated: bool) -> str | Malformed:
    """The Markdown document in a reply, fenced or not.

    It can hold fences of its own, so its block runs to the last closing one.
    """
    opening = _OPENING.search(text)
    language = opening[2].lower() if opening else ""
    is_unfenced = text.startswith(_OPENS_A_DOCUMENT) and not language.endswith(("markdown", "md"))
    if opening and not is_unfenced and (language in ("", "text", "yaml") or language.endswith(("markdown", "md"))):
        rest = text[opening.end() :]
        closings = list(re.finditer(rf"^ {{0,3}}{opening[1]}[`~]*[ \t]*$", rest, re.MULTILINE))
        if closings and not (truncated and len(closings) < len(re.findall(rf"(?m)^ *{opening[1]}\w", rest)) + 1):
            return rest[: closings[-1].start()].strip()
        text = rest.removesuffix(opening[1]).strip()
    return Malformed(_CUT_OFF) if truncated else text


def _skill_error(text: str) -> Malformed | None:
    if not (parts := _FRONT_MATTER.fullmatch(text)):
        return Malformed("it does not start with front matter between two lines of ---")
    try:
        front_matter = yaml.load(parts[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return Malformed("its front matter is not valid YAML")
    for key in ("name", "description"):
        if not (
            isinstance(front_matter, dict) and isinstance(front_matter.get(key), str) and front_matter[key].strip()
        ):
            return Malformed(f"its front matter has no {key}")
    return None if (parts[2] or "").strip() else Malformed("it has nothing after its front matter")
