"""Reads a sweep file: parses it, applies `--set`, presets and `[defaults]` in that order, and validates the result."""

import codecs
import os
import re
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import MAX_DEPTH, is_too_deep
from owed_loaders.store import bucket_and_prefix, is_url
from owed_runner.plugins.code import Code, load_code
from owed_runner.plugins.files import is_in_an_environment
from owed_runner.sweep import presets
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.environment import expand, exported_secrets
from owed_runner.sweep.limits import MAX_FILE_BYTES, LimitError, check_numbers
from owed_runner.sweep.lm_eval_keys import applies_to
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import SweepSection
from owed_runner.sweep.section import Section, character_name, validated, within

_SETTING = re.compile(r"""((?:"[^"]*"|'[^']*'|[^="'])+)=(.*)""", re.DOTALL)
_STEP = re.compile(r""""([^"]*)"|'([^']*)'|([^.\[\]\s]+)""")
# The parser's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(
    r"""(?:^|[{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){1000}""", re.MULTILINE
)
# These take text, so that `revision=2027` needs no second pair of quotes.
_TEXT_KEYS = {"name", "store", "model", "revision", "source", "id", "system", "prompt", "target"}
_TEXT_KEYS |= {"split", "subset", "group_by", "patches", "score", "lm_eval", "system_instruction", "hub_mirror"}

_SCHEMAS: dict[str, type[Section]] = {"models": ModelSection, "benchmarks": BenchmarkSection}
_ENGINE_KEYS = {"engine", "command", "engine_args", "infra_args", "depends_on", "executable", "latest", "ready_file"}
_ENGINE_KEYS |= {"harmless_flags", "send_seed"}
_ENDPOINT_KEYS = {"base_url", "api_key_env", "headers", "requests_per_minute", "tokens_per_minute"}
_AGENT_KEYS = {"concurrency", "depends_on", "infra_exceptions", "max_infra_retries", "infra_backoff"}


@dataclass(frozen=True)
class Unsaved:
    """A sweep that is in no file: one that a program gave as a dict, or that `owed eval` wrote."""

    path: Path
    """Where it counts as lying. Its paths start beside that, and its run is named after it."""
    label: str
    text: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The Python files that stand for its functions, by the names that its text has for them."""
    tables: Mapping[str, object] = field(default_factory=dict)
    """Its tasks that are in memory, by the `source` that its text has for them."""


@dataclass(frozen=True)
class Sweep:
    """A validated sweep file, with the paths and locations that follow from where it is."""

    path: Path
    label: str
    """The name that messages use for it."""
    text: str
    """The file's text, with any `--set` applied."""
    section: SweepSection
    secret_names: frozenset[str]
    """The variables that its models take secrets from. They stay when a validation or a tuning drops some models."""
    bundle: str | None = None
    """If it was read from a bundle and nothing was `--set`, that bundle's digest.

    Identities, such as a model's weights, are then not resolved again.
    """
    settings: Sequence[str] = ()
    """What was `--set`."""
    unsaved: Unsaved | None = None
    """What it was read from, if that was no file."""

    @property
    def folder(self) -> Path:
        return Path(os.path.abspath(self.path.parent))

    @property
    def name(self) -> str:
        return self.section.name or self.path.stem

    @property
    def secrets(self) -> dict[str, str]:
        """The keys that its engines and plug-ins can read on this machine, each mapped to its name, for redacting."""
        return exported_secrets(self.secret_names)

    @property
    def hub_mirror(self) -> Path | None:
        """The folder that holds copies of hub datasets: `hub_mirror`, or else OWED_HUB_MIRROR. It may not exist.

        Ask only when a hub dataset is to be read, since a `${NAME}` in it may be unset where none is.
        """
        if self.section.hub_mirror is None:
            return hub_mirror_from_environment()
        with within("hub_mirror"):
            return _mirror_folder(expand(self.section.hub_mirror), self.folder)

    @cached_property
    def python_path(self) -> list[str]:
        """The folders to import the sweep's code from.

        They are its `python_path`, and the folders inside its own that Python already imports from, through PYTHONPATH
        or an editable install.
        """
        paths = (Path(os.path.abspath(each)) for each in sys.path)
        inside = [path for path in paths if self.folder in path.parents and not is_in_an_environment(path, self.folder)]
        found = [str(path.relative_to(self.folder)) for path in inside if _holds_only_sources(path)]
        return list(dict.fromkeys([*self.section.python_path, *found]))

    def load_code(self, reference: str, depends_on: Sequence[str]) -> Code:
        """Load the user's function that `file.py:function` names, with the files that it depends on."""
        generated = self.unsaved.files if self.unsaved else {}
        return load_code(reference, depends_on, self.folder, self.python_path, generated)

    def run_location(self, name: str | None = None) -> str:
        """The folder or URL of this sweep's run, or of the run called `name` in the same store."""
        with within(f"{self.label}: store"):
            return f"{self.location(self.section.store or 'runs').rstrip('/')}/{name or self.name}".removeprefix("./")

    def location(self, written: str) -> str:
        """Resolve a path or URL that the sweep gives: expand `${NAME}` and `~`, and start from the sweep's folder."""
        expanded = expand(written)
        if is_url(expanded):
            bucket_and_prefix(expanded)  # Check it now: once a run's name is added, a bare s3:// would seem valid.
            return expanded
        path = os.path.normpath(self.path.parent / os.path.expanduser(expanded))
        return os.path.abspath(path) if is_url(path) else path


def hub_mirror_from_environment() -> Path | None:
    """The folder that OWED_HUB_MIRROR names, starting from the working directory."""
    with within("OWED_HUB_MIRROR"):
        return _mirror_folder(written, Path()) if (written := os.environ.get("OWED_HUB_MIRROR")) else None


def _mirror_folder(written: str, start: Path) -> Path:
    if "://" in written:
        raise InputError("a hub mirror is a folder, not a URL. For a proxy of the hub, set HF_ENDPOINT.")
    return Path(os.path.abspath(start / os.path.expanduser(written)))


def read_sweep(
    source: Path | Unsaved, settings: Sequence[str] = (), label: str | None = None, bundle: str | None = None
) -> Sweep:
    """Read and validate a sweep. `settings` are the `KEY=VALUE` texts of `--set`.

    `bundle` is the digest of the stored bundle that it is read from, if any.
    """
    path, unsaved = (source, None) if isinstance(source, Path) else (source.path, source)
    label, bundle = label or (unsaved.label if unsaved else str(path)), None if settings else bundle
    with within(label):
        text = unsaved.text if unsaved else _read_text(path)
        try:
            table = _parse(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"this is not valid TOML: {error}. {_syntax_advice(text, str(error))}") from None
        for setting in settings:
            _apply_setting(table, setting)
        if is_too_deep(table):
            raise nested_too_deep()
        if settings:
            text = tomli_w.dumps(table)
        presets.apply(table, path.parent)  # First, since a preset's keys outrank the defaults.
        _apply_defaults(table)
        section = validated(SweepSection, table, also_known=["defaults", "preset"])
        section.check_suites()
        if not bundle:
            check_numbers(section)
    secret_names = frozenset(name for model in section.models.values() for name in model.secret_names)
    return Sweep(path, label, text, section, secret_names, bundle, tuple(settings), unsaved)


def _parse(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise nested_too_deep()
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise nested_too_deep() from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise LimitError("a number is past the limit of 4,300 digits. Put it in quotes.") from None


def _syntax_advice(text: str, error: str) -> str:
    """Name what pasting left where the parser stopped, since a no-break space or a curly quote is hard to see."""
    place = re.search(r"at line (\d+), column (\d+)", error)
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
    if rest.startswith("```"):
        return "Remove the Markdown fence around it."
    if not rest[:1].isascii():
        return (
            f"It has {character_name(rest[0])} there. Type a plain character in its place, or put the text in quotes."
        )
    return "Mend that line."


def nested_too_deep() -> LimitError:
    return LimitError(f"its tables and lists are nested past the limit of {MAX_DEPTH} levels. Flatten them.")


def _holds_only_sources(path: Path) -> bool:
    """Whether a folder holds the user's code.

    A sweep in a home folder can have Python itself, or its packages, beneath it.
    """
    return not path.is_relative_to(sys.base_prefix) and path.name not in ("site-packages", "dist-packages")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise InputError("this is a folder. Give a sweep file, or --resume with a run's folder.") from None
    except OSError as error:
        raise InputError(f"the sweep file can't be read ({error.strerror}). Check its path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise LimitError(
            f"the sweep file is past the limit of {MAX_FILE_BYTES:,} bytes. If it is a file of tasks, name it as a "
            "benchmark's source. Otherwise move long text to a file, for read() in a template."
        )
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    # Line ends inside a multi-line prompt would otherwise reach the model, and its keys.
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _apply_setting(table: dict[str, object], setting: str) -> None:
    """Apply one `--set KEY=VALUE` in place. The value is read as TOML, or else taken as plain text."""
    match = _SETTING.fullmatch(setting)
    steps = ["".join(groups) for groups in _STEP.findall(match[1])] if match else []
    if not match or not steps:
        raise InputError(f"--set {setting}: write KEY=VALUE, like models.small.concurrency=8.")
    if len(steps) > 2 and steps[0] in ("models", "benchmarks", "suites"):
        steps = _with_section_name(steps, table.get(steps[0]))
    node: object = table
    for step in steps[:-1]:
        node = node.setdefault(step, {}) if isinstance(node, dict) else _indexable_list(node, step, match[1])[int(step)]
    value = _parse_value(match[2], wants_text=steps[-1] in _TEXT_KEYS and len(steps) in (1, 3))
    if isinstance(node, dict):
        node[steps[-1]] = value
    else:
        _indexable_list(node, steps[-1], match[1])[int(steps[-1])] = value


def _with_section_name(steps: list[str], sections: object) -> list[str]:
    """Rejoin a section's name that holds dots without quotes, as in `models.qwen2.5.gpus`."""
    names = list(sections) if isinstance(sections, dict) else []
    for end in range(len(steps) - 1, 1, -1):
        if (name := ".".join(steps[1:end])) in names:
            return [steps[0], name, *steps[end:]]
    if steps[2:] in (["model"], ["source"], ["preset"], ["lm_eval"], ["agent"], ["benchmarks"]):
        return steps  # This starts a new section.
    raise InputError(
        f'--set {".".join(steps)}: the sweep has no "{steps[1]}" in {steps[0]}. {suggest(steps[1], names)}'
    )


def _indexable_list(node: object, index: str, key: str) -> list[object]:
    if isinstance(node, list) and index.isdecimal() and int(index) < len(node):
        return node
    raise InputError(f'--set {key}: the sweep has no table or list that holds "{index}". Set the whole value instead.')


def _parse_value(text: str, wants_text: bool) -> object:
    try:
        parsed = _parse(f"value = {text}")
    except tomllib.TOMLDecodeError:
        return text
    value = parsed["value"]
    is_text = all(isinstance(each, str) for each in (value if isinstance(value, list) and value else [value]))
    return text if len(parsed) > 1 or (wants_text and not is_text) else value


def _apply_defaults(table: dict[str, object]) -> None:
    """Move `[defaults]` into the sections, in place. A section's own key wins, and `sampling` merges key by key."""
    for kind, shared in _defaults_by_kind(table.pop("defaults", {})).items():
        sections = table.get(kind)
        for section in sections.values() if isinstance(sections, dict) else ():
            if isinstance(section, dict):
                own = shared if kind == "models" else _benchmark_defaults(section, shared)
                _fill_in_defaults(section, own)


def _benchmark_defaults(section: Mapping[str, object], shared: Mapping[str, object]) -> dict[str, object]:
    """Those for its kind of benchmark. lm-eval's `num_fewshot` is another name for `fewshot`."""
    skipped = {"fewshot", "num_fewshot"} if section.keys() & {"fewshot", "num_fewshot"} else set()
    return {key: value for key, value in shared.items() if applies_to(key, section) and key not in skipped}


def _defaults_by_kind(defaults: object) -> dict[str, dict[str, object]]:
    """Sort `[defaults]` into those for models and those for benchmarks.

    A bare key goes to the models if they have such a key, and otherwise to the benchmarks.
    """
    if not isinstance(defaults, dict):
        raise InputError("defaults must be a table.")
    shared: dict[str, dict[str, object]] = {kind: {} for kind in _SCHEMAS}
    for key, value in defaults.items():
        if isinstance(value, dict) and (kind := f"{key.removesuffix('s')}s") in _SCHEMAS:
            for inner in value.keys() - _SCHEMAS[kind].known_keys().keys():
                raise InputError(
                    f"defaults.{key}.{inner} is not a known key. {suggest(inner, _SCHEMAS[kind].known_keys())}"
                )
            shared[kind] |= value
        elif owner := next((kind for kind, schema in _SCHEMAS.items() if key in schema.known_keys()), None):
            shared[owner].setdefault(key, value)
        else:
            known = [*ModelSection.known_keys(), *BenchmarkSection.known_keys()]
            raise InputError(f"defaults.{key} is not a known key. {suggest(key, known)}")
    return shared


def _fill_in_defaults(section: dict[str, object], shared: Mapping[str, object]) -> None:
    """Add the defaults that apply to one section.

    A model with `base_url` takes no engine keys, one with `engine` takes no endpoint keys, and one with another engine
    than the default takes none of that engine's arguments. An agent with no model takes only the keys that agents use.
    """
    skipped = _ENGINE_KEYS if "base_url" in section else _ENDPOINT_KEYS if "engine" in section else set()
    if section.get("engine", shared.get("engine")) != shared.get("engine", section.get("engine")):
        skipped = skipped | {"command", "engine_args", "infra_args", "harmless_flags", "executable"}
    if "agent" in section and section.keys().isdisjoint({"model", "engine", "base_url"}):
        skipped = shared.keys() - _AGENT_KEYS if "model" not in shared else skipped
    for key, value in shared.items():
        own = section.get(key)
        if key == "sampling" and isinstance(own, dict) and isinstance(value, dict):
            section[key] = value | own
        elif key not in skipped:
            section.setdefault(key, value)
