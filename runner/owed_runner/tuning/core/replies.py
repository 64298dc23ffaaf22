"""Reading a proposer's replies: a strategy, or a candidate."""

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
    why: str
    bare: str | None = None
    """Guidance that lacks only its fence. It is taken if a request to reformat brings nothing better."""


@dataclass(frozen=True)
class Directive:
    instruction: str
    refine: bool = False


@dataclass(frozen=True)
class Strategy:
    directives: tuple[Directive, ...]
    notes: str = ""
    look: bool = False
    stop: bool = False


class _Written(msgspec.Struct):
    directives: list[Directive | str] | None = None
    notes: str | list[str] | None = None
    look: bool | None = None
    stop: bool | None = None


def read_strategy(said: ProposerReply) -> Strategy | Malformed:
    """The last JSON object that is one, in a fence or not."""
    found: Strategy | Malformed = Malformed(said.failure or (_CUT_OFF if said.truncated else "it holds no JSON object"))
    end = 0
    for opening in list(_OBJECT.finditer(said.text))[-_MOST_OBJECTS:]:
        if opening.start() >= end:
            with contextlib.suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder(strict=False).raw_decode(said.text, opening.start())
                if isinstance(read := _strategy(value), Strategy) or isinstance(found, Malformed):
                    found = read
    return found


def read_candidate(said: ProposerReply, kind: Kind, takes_prose: bool = False) -> str | Malformed:
    """A script must parse and a skill has front matter, but any prose could pass for guidance."""
    text = said.text.replace("\r\n", "\n").strip()
    if said.failure or not text:
        return Malformed(said.failure or (_CUT_OFF if said.truncated else "it is empty"))
    found = _script(text, said.truncated) if kind == "script" else _document(text, said.truncated)
    if isinstance(found, Malformed):
        return found
    if not found.strip():
        return Malformed("its block is empty")
    if kind == "guidance" and not takes_prose:
        if _REFUSAL.match(found.replace("\u2019", "'")):
            return Malformed("it declines the job")
        if found == text and not text.startswith(_OPENS_A_DOCUMENT):
            return Malformed("it holds no fenced block of Markdown", f"{found}\n")
    return (_fault_of_skill(found) if kind == "skill" else None) or f"{found}\n"


def _strategy(value: object) -> Strategy | Malformed:
    try:
        written = msgspec.convert(value, _Written, strict=False)
    except msgspec.ValidationError as error:
        return Malformed(f"its JSON has the wrong shape: {error}")
    given = [Directive(each) if isinstance(each, str) else each for each in written.directives or ()]
    directives = tuple(Directive(_plain(each.instruction), each.refine) for each in given if each.instruction.strip())
    if not directives and not written.stop:
        return Malformed("its JSON gives no directive, and does not ask to stop")
    notes = "\n".join(written.notes) if isinstance(written.notes, list) else written.notes or ""
    return Strategy(directives, _plain(notes), bool(written.look), bool(written.stop))


def _plain(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 can't."""
    return text.encode(errors="replace").decode().strip()


def _script(text: str, truncated: bool) -> str | Malformed:
    """The longest Python block, since a short one beside it shows how it is used."""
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
    """A document can hold fences of its own, so its block runs to the last closing one. It may also come bare."""
    opening = _OPENING.search(text)
    language = opening[2].lower() if opening else ""
    is_bare = text.startswith(_OPENS_A_DOCUMENT) and not language.endswith(("markdown", "md"))
    if opening and not is_bare and (language in ("", "text", "yaml") or language.endswith(("markdown", "md"))):
        rest = text[opening.end() :]
        closings = list(re.finditer(rf"^ {{0,3}}{opening[1]}[`~]*[ \t]*$", rest, re.MULTILINE))
        if closings and not (truncated and len(closings) < len(re.findall(rf"(?m)^ *{opening[1]}\w", rest)) + 1):
            return rest[: closings[-1].start()].strip()
        text = rest.removesuffix(opening[1]).strip()
    return Malformed(_CUT_OFF) if truncated else text


def _fault_of_skill(text: str) -> Malformed | None:
    if not (parts := _FRONT_MATTER.fullmatch(text)):
        return Malformed("it does not start with front matter between two lines of ---")
    try:
        matter = yaml.load(parts[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return Malformed("its front matter is not valid YAML")
    for key in ("name", "description"):
        if not (isinstance(matter, dict) and isinstance(matter.get(key), str) and matter[key].strip()):
            return Malformed(f"its front matter has no {key}")
    return None if (parts[2] or "").strip() else Malformed("it has nothing after its front matter")
