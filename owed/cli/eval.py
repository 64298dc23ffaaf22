"""`owed eval`."""

from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import owed
from owed.cli import display, flags


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def eval(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, a folder, or the name behind --base-url.")],
    benchmarks: Annotated[
        list[str], Argument(metavar="BENCHMARK...", help="A preset, a task of lm-eval (also lm_eval:NAME), or a file.")
    ],
    limit: flags.Limit = None,
    fewshot: Annotated[int | None, _option("N", "Examples before each task.")] = None,
    repeats: Annotated[int | None, _option("N", "Trials for each task.")] = None,
    base_url: Annotated[str | None, _option("URL", "An OpenAI-compatible endpoint that is already up.")] = None,
    api_key_env: Annotated[str | None, _option("NAME", "The environment variable that holds its key.")] = None,
    engine: Annotated[str | None, _option("NAME", "vllm, sglang, llama.cpp or transformers.")] = None,
    gpus: Annotated[int | None, _option("N", "For the engine. Default: 1 if there is one.")] = None,
    revision: Annotated[str | None, _option("NAME", "Of a model on the hub, or a label for an endpoint's.")] = None,
    concurrency: Annotated[int | None, _option("N", "Requests in flight.")] = None,
    api: Annotated[str | None, _option("API", "chat, or completions for a base model.")] = None,
    temperature: Annotated[float | None, _option("T", "Default: 0, unless other options ask for samples.")] = None,
    top_p: Annotated[float | None, _option("P", "Sample from this much of the probability.")] = None,
    top_k: Annotated[int | None, _option("N", "Sample from this many tokens.")] = None,
    max_tokens: Annotated[int | None, _option("N", "The longest reply.")] = None,
    seed: Annotated[int | None, _option("N", "For sampling.")] = None,
    stop: Annotated[list[str] | None, _option("TEXT", "End a reply here. Repeatable.")] = None,
    likelihood: Annotated[str | None, _option("HOW", "Pick the likeliest option, by its letter or its text.")] = None,
    apply_chat_template: Annotated[
        bool, Option("--apply-chat-template", help="For lm-eval's tasks and log-likelihoods.")
    ] = False,
    prompt: Annotated[str | None, _option("TEMPLATE", "Like '{{ question }}'.")] = None,
    target: Annotated[str | None, _option("TEMPLATE", "Like '{{ answer }}'.")] = None,
    extract: Annotated[str | None, _option("NAME", "An extractor, such as last_number or boxed.")] = None,
    grader: Annotated[str | None, _option("NAME", "Such as exact, contains, math, or file.py:function.")] = None,
    split: Annotated[str | None, _option("NAME", "Of a Hugging Face dataset.")] = None,
    subset: Annotated[str | None, _option("NAME", "Of a Hugging Face dataset.")] = None,
    set: flags.Settings = None,
    output_dir: flags.OutputDir = None,
    max_infer: flags.MaxInfer = None,
    retry_failed: flags.RetryFailed = False,
    reinfer: Annotated[bool, Option("--reinfer", hidden=True)] = False,  # It is implied, and harmless to give.
    address: flags.Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the plan.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Score a model on benchmarks, with no sweep file."""
    from owed.cli.progress import watch

    own = ("model", "benchmarks", "reinfer", "as_json")
    options = {name: value for name, value in context.params.items() if name not in own and value is not None}
    with display.handle_early_end(as_json):
        result = owed.evaluate(model, *benchmarks, watch=watch, **options)
    if dry_run:
        display.show_plan(cast("owed.Plan", result), as_json)
        return
    display.show_summary(summary := cast("owed.Summary", result), as_json, narrowed=bool(limit))
    display.exit_unless_scored(summary)
