"""The benchmarks' sections of an `owed eval`. Each name is a preset, a task of lm-eval, or a source of tasks."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import TypeAlias

from owed_loaders.errors import InputError, suggest
from owed_loaders.formats import format_of
from owed_runner.lm_eval.loading import lm_eval_tasks
from owed_runner.lm_eval.snapshot import package_folder
from owed_runner.quick_eval.options import SAMPLING, EvalOptions, given
from owed_runner.quick_eval.task_file import keys_for_source
from owed_runner.sweep import presets

_Table: TypeAlias = dict[str, object]
_LM_EVAL = "lm_eval:"
_OF_OWN_BENCHMARKS = ("prompt", "target", "extract", "split", "subset", "likelihood")


def benchmark_sections(names: Sequence[str], options: EvalOptions) -> dict[str, _Table]:
    sections: dict[str, _Table] = {}
    for written in dict.fromkeys(_without_commas(names)):
        name, section = _section(written, options)
        sections[written if name in sections else name] = section
    if not sections:
        raise InputError("name a benchmark: a preset (`owed presets` lists them), a task of lm-eval, or a task file.")
    if options.get("apply_chat_template") and not any("apply_chat_template" in each for each in sections.values()):
        raise InputError(
            "--apply-chat-template is for lm-eval's tasks and log-likelihoods. These use it anyway: drop it."
        )
    return sections


def _without_commas(names: Sequence[str]) -> Iterator[str]:
    """lm-eval's users write `a,b` for two tasks."""
    for name in names:
        yield from [name] if os.path.exists(name) or "/" in name else filter(None, name.split(","))


def _section(name: str, options: EvalOptions) -> tuple[str, _Table]:
    if name.removesuffix("@1") in presets.names():
        keys = {"preset": name, **given(options, "fewshot")}
        return name, _with_options(keys, options, uses_likelihood=bool(presets.keys_of(name).get("likelihood")))
    if name.startswith(_LM_EVAL) or name.endswith((".yaml", ".yml")):
        return _lm_eval_section(name.removeprefix(_LM_EVAL), options)
    if not _is_a_source(name):
        tasks = [each.name for each in lm_eval_tasks()] if package_folder() else []
        if name in tasks:
            return _lm_eval_section(name, options)
        if not os.path.isdir(name):
            missing = "" if tasks else " For lm-eval's tasks, install owed with its lm-eval extra."
            advice = suggest(name, [*presets.names(), *tasks])
            raise InputError(f'"{name}" is no preset, no task of lm-eval and no file. {advice}{missing}')
    if name.endswith(".toml"):
        raise InputError(f"{name} is a sweep file, which names its own models. Use: owed run {name}")
    stem = re.sub(r"(\.\w+)?(\.gz)?$", "", PurePosixPath(name.removeprefix("hf:")).name)
    return stem or name, _with_options(keys_for_source(name, options), options, uses_likelihood=False)


def _is_a_source(name: str) -> bool:
    return os.path.isfile(name) or bool(re.search("[/:]", name) or format_of(name))


def _with_options(keys: _Table, options: EvalOptions, uses_likelihood: bool) -> _Table:
    """A benchmark that goes by log-likelihoods samples nothing."""
    keys |= given(options, *_OF_OWN_BENCHMARKS)
    if grader := options.get("grader"):
        keys["graders"] = [{"kind": "python", "function": grader} if ".py:" in grader else grader]
    if uses_likelihood or "likelihood" in keys:
        return keys | given(options, "apply_chat_template")
    wants_samples = given(options, "top_p", "top_k") or (options.get("repeats") or 1) > 1
    sampling = ({} if wants_samples else {"temperature": 0}) | given(options, *SAMPLING)
    return keys | given(options, "repeats") | ({"sampling": sampling} if sampling else {})


def _lm_eval_section(task: str, options: EvalOptions) -> tuple[str, _Table]:
    for flag in given(options, *_OF_OWN_BENCHMARKS, "grader"):
        raise InputError(f"--{flag} doesn't apply to lm-eval's {task}, which decides that itself. Run it separately.")
    keys: _Table = {"lm_eval": task, **given(options, "fewshot", "apply_chat_template", "repeats")}
    if options.get("api") == "chat":
        keys["apply_chat_template"] = True
    if sampling := given(options, *SAMPLING):
        keys["sampling"] = sampling
    name = PurePosixPath(task).stem if task.endswith((".yaml", ".yml")) else task
    return f"lm_eval_{name}" if name in presets.names() else name, keys
