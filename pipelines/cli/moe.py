"""The command that tunes a serving engine's fused MoE kernel for one model."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Annotated

import typer

from tilepick.integrations.moe import arguments
from tilepick.integrations.moe.engines import find_engine
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, say

if TYPE_CHECKING:
    from tilepick.integrations.moe.search import Entry


def moe(
    config: Annotated[Path, typer.Argument(help="The model's config.json, or its folder.")],
    *,
    out: Annotated[Path, typer.Option(help="The folder that the engine is to read.")],
    engine: Annotated[str | None, typer.Option(help="vllm or sglang. Default: the one installed.")] = None,
    tp: Annotated[int, typer.Option(min=1, help="The tensor-parallel degree.")] = 1,
    dtype: Annotated[
        str | None, typer.Option(help="bf16, fp16, fp8 or fp8_block. Default: the checkpoint's.")
    ] = None,
    fuse_shared: options.FuseShared = False,
    tokens: Annotated[
        str | None, typer.Option(help="The token counts to tune, as in 1,64,8192. Default: the engines' 18.")
    ] = None,
    budget: Annotated[str | None, typer.Option(help="End in about this long. Default: 170s.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="A data folder, to keep the timings in and to go on from.")
    ] = None,
    backend: Annotated[str | None, typer.Option(hidden=True)] = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Tune vLLM's or SGLang's fused MoE kernel for a model, and write the file that the engine loads."""
    started, allowed = time.monotonic(), options.seconds_in(budget)
    layer, counts = arguments.read_layer(config, tp, dtype, fuse_shared, say), arguments.token_counts(tokens)
    chosen = find_engine(engine)
    from tilepick.integrations.moe.tuning import BUDGET_SECONDS, Tuning

    tuning = Tuning(chosen, layer, options.job_count(jobs), counts, data, backend, seed)
    problems = tuning.problems
    arguments.check_folder(out)
    with tuning.open(say) as search:
        say(f"{chosen.title} on {search.runner.device.card}: {search.baselines.file_name}")
        if unsearched := search.baselines.unsearched:
            say(
                f"warning: {chosen.title}'s present file for this layer comes with {', '.join(unsearched)}. "
                "It is timed without, so it may be faster than it seems here, and than the new file"
            )
        entries = search.run(problems, started + (allowed or BUDGET_SECONDS))
        file = tuning.write(search, entries, out)
    if missed := sorted(set(counts) - search.searched):
        say(f"the budget left no time to search {', '.join(map(str, missed))} tokens; raise --budget")
    failures, seconds = Counter(r.status for r in search.failures.values()), time.monotonic() - started
    if json:
        summary = {"file": str(file), "seconds": seconds, "tried": len(search.kernels), "failures": failures}
        print_json(summary | {"entries": [asdict(entry) for entry in entries]})
    else:
        _print_entries(entries)
        failed = "".join(f", {count} {status}" for status, count in failures.items())
        print(f"Tried {len(search.kernels)} configurations in {seconds:.0f} s{failed}")
    arguments.say_how_to_use(chosen, file, out, say)


def _print_entries(entries: Sequence[Entry]) -> None:
    """Speed-ups are over the engine's default, and over the file that it finds today."""
    gains = {
        "default": [entry.default_us and entry.default_us / entry.time_us for entry in entries],
        "its file": [entry.tuned_us and entry.tuned_us / entry.time_us for entry in entries],
    }
    gains = {name: values for name, values in gains.items() if any(values)}
    print(
        f"{'tokens':>6} {'M':>4} {'N':>4} {'K':>4} group warps stages {'µs':>9}", *(f"{n:>9}" for n in gains)
    )
    for index, entry in enumerate(entries):
        settings = "{:4} {:4} {:4} {:5} {:5} {:6}".format(*entry.config.values())
        cells = (f"{gain:8.2f}×" if (gain := values[index]) else "   failed" for values in gains.values())
        print(f"{entry.tokens:6} {settings} {entry.time_us:9.1f}", *cells)
    means = (f"{geometric_mean(filter(None, values)):8.2f}×" for values in gains.values())
    print(f"{'geometric mean':<50}", *means)


COMMANDS = {"moe": moe}
