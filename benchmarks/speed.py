"""Run the benchmarks, or those that are named, and print a Markdown table."""

import argparse
import shlex
import tempfile
from pathlib import Path

import against_peers
import engines
import likelihoods
import loading
import on_gpu
import on_s3
import partial_replies
import scale
import streaming
from chart import bar_chart
from rig import Rig

BENCHMARKS = {
    each.__name__: each
    for each in (
        loading.help_text,
        engines.start,
        against_peers.short,
        against_peers.real_length,
        engines.slots,
        engines.stopping,
        streaming.streaming,
        engines.fleet,
        scale.million,
        scale.grid,
        scale.wide,
        scale.long_answers,
        on_s3.s3,
        scale.killed,
        partial_replies.partial_replies,
        loading.loading,
    )
}
ONLY_BY_NAME = {
    each.__name__: each
    for each in (
        against_peers.overhead,
        likelihoods.likelihoods,
        likelihoods.likelihoods_on_vllm,
        on_gpu.gpu,
        on_gpu.prefixes,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS | ONLY_BY_NAME))
    parser.add_argument("--peers", type=Path, help="the folder that `make bench` fills with the peers and a plain owed")
    parser.add_argument("--vllm", default="vllm serve", help="its command, for the benchmarks that need it")
    parser.add_argument("--released", type=Path, help="the program of an older owed to compare with")
    parser.add_argument("--chart", type=Path, help="where to draw the run of 10,000")
    parser.add_argument("--scale", type=float, default=1, help="a share of each size, to try the benchmarks themselves")
    parser.add_argument("--times", type=int, default=3, help="runs beside the bare client, of which the median counts")
    options = parser.parse_args()
    for name in set(options.names) - (BENCHMARKS | ONLY_BY_NAME).keys():
        parser.error(f"there is no benchmark {name}")
    print("| work | measured | goal |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        peers, released = (path and path.absolute() for path in (options.peers, options.released))
        rig = Rig(Path(scratch), options.scale, options.times, peers, shlex.split(options.vllm), released)
        for name in options.names or BENCHMARKS:
            (BENCHMARKS | ONLY_BY_NAME)[name](rig)
    if options.chart and rig.chart:
        options.chart.write_text(
            bar_chart(f"{rig.count(10_000):,} trials with no latency: the whole command", rig.chart)
        )


if __name__ == "__main__":
    main()
