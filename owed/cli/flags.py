"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Sweep = Annotated[str | None, Argument(metavar="SWEEP", help="A sweep file.", show_default=False)]
Run = Annotated[str, Argument(metavar="RUN", help="A sweep file, or a run's folder or URL.", show_default=False)]
Resume = Annotated[str | None, Option("--resume", metavar="RUN", help="Take the sweep from this run's bundle.")]
Bundle = Annotated[str | None, Option("--bundle", metavar="DIGEST", help="With --resume: this bundle, not the latest.")]
OutputDir = Annotated[str | None, Option("-o", "--output-dir", metavar="RUN", help="The run's folder or URL.")]
RunOfSweep = Annotated[str | None, Option("--output-dir", metavar="RUN", help="Where the sweep's run is, if moved.")]
Models = Annotated[list[str] | None, Option("--model", metavar="NAME", help="Only this model. Repeatable.")]
Benchmarks = Annotated[list[str] | None, Option("--benchmark", metavar="NAME", help="Only this benchmark. Repeatable.")]
Limit = Annotated[int | None, Option("--limit", metavar="N", help="Only the first N tasks of each benchmark.")]
Reinfer = Annotated[bool, Option("--reinfer", help="Buy answers anew where a recipe changed.")]
Strict = Annotated[bool, Option("--strict", help="Refuse any change since the last attempt.")]
MaxInfer = Annotated[int | None, Option("--max-infer", metavar="N", help="Refuse a plan that owes more answers.")]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Owe failed and timed-out trials again.")]
FailFast = Annotated[bool, Option("--fail-fast", help="Stop at the first call that fails.")]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="MONEY", help="Stop once this much is spent.")]
MaxGpuHours = Annotated[float | None, Option("--max-gpu-hours", metavar="HOURS", help="Stop once this many are used.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
