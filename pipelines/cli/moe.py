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

from tilepick.errors import InputError
from tilepick.integrations.moe import arguments
from tilepick.integrations.moe.engines import Engine, find_engine
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, say

if TYPE_CHECKING:
    from tilepick.integrations.moe.baselines import Baselines
    from tilepick.integrations.moe.search import Entry

_HEADERS = {
    "BLOCK_SIZE_M": "M",
    "BLOCK_SIZE_N": "N",
    "BLOCK_SIZE_K": "K",
    "GROUP_SIZE_M": "group",
    "num_warps": "warps",
    "num_stages": "stages",
    "waves_per_eu": "waves",
    "matrix_instr_nonkdim": "mfma",
    "kpack": "kpack",
}


def moe(
    config: Annotated[Path, typer.Argument(help="The model's config.json, or its folder.")],
    *,
    out: Annotated[Path, typer.Option(help="The folder that the engine is to read.")],
    engine: Annotated[str | None, typer.Option(help="vllm or sglang. Default: the one installed.")] = None,
    tp: Annotated[int, typer.Option(min=1, help="The tensor-parallel degree.")] = 1,
    dtype: Annotated[
        str | None, typer.Option(help="bf16, fp16, fp8 or fp8_block. Default: the checkpoint's.")
    ] = None,
    fuse_shared: Annotated[
        bool | None,
        typer.Option(help="Count shared experts among the routed ones. Default: as the engine does."),
    ] = None,
    tokens: Annotated[
        str | None, typer.Option(help="The token counts to tune, as in 1,64,8192. Default: the engines' 18.")
    ] = None,
    budget: Annotated[str | None, typer.Option(help="End in about this long. Default: 170s.")] = None,
    data: Annotated[
        Path | None, typer.Option(help="A data folder, to keep the timings in and to go on from.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Supersede a file of the engine's that cannot be timed as it runs."),
    ] = False,
    backend: Annotated[str | None, typer.Option(hidden=True)] = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Tune vLLM's or SGLang's fused MoE kernel for a model, and write the file that the engine loads."""
    started, allowed = time.monotonic(), options.seconds_in(budget)
    model, counts = arguments.read_checkpoint(config, tp, dtype, fuse_shared), arguments.token_counts(tokens)
    if data and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is in the data folder; give an --out outside --data")
    chosen = find_engine(engine)
    from tilepick.integrations.moe.tuning import BUDGET_SECONDS, Tuning, file_entries

    # Both raise for what cannot be tuned, before anything is created.
    chosen.quantisation(model.layer)
    chosen.kernel_source()
    arguments.check_folder(out)
    tuning = Tuning(chosen, model, options.job_count(jobs), counts, data, backend, seed)
    with tuning.open(say) as search:
        own, file = search.baselines, tuning.file(search, out)
        say(f"{chosen.title} on {search.runner.device.card}: {own.file_name}")
        _say_what_is_served(chosen, own, force)
        file.check()
        entries = search.run(tuning.problems(search), started + (allowed or BUDGET_SECONDS))
        file.write(file_entries(own, entries))
    if missed := sorted(set(counts) - search.searched):
        say(f"the budget left no time to search {', '.join(map(str, missed))} tokens; raise --budget")
    failures, seconds = Counter(r.status for r in search.failures.values()), time.monotonic() - started
    if json:
        summary = {"file": str(file.path), "seconds": seconds, "tried": len(search.kernels)}
        served = {
            "served_kernel": own.server.kernel,
            "flag": None if own.server.reads_file else chosen.triton_flag,
        }
        print_json(summary | served | {"failures": failures, "entries": [asdict(entry) for entry in entries]})
    else:
        _print_entries(entries)
        failed = "".join(f", {count} {status}" for status, count in failures.items())
        print(f"Tried {len(search.kernels)} configurations in {seconds:.0f} s{failed}")
        if not own.server.reads_file:
            print(
                f"These figures compare Triton's kernel with itself, under {chosen.triton_flag}. They are no "
                f"speed-up over {own.server.kernel or 'any other kernel'}, which was not timed."
            )
    arguments.say_how_to_use(file, own.server, say)


def _say_what_is_served(engine: Engine, own: Baselines, force: bool) -> None:
    say(own.server.describe(engine))
    if own.doubts_shared:
        say(arguments.shared_experts_note(engine, own.layer))
    if own.unsearched and not force:
        raise InputError(
            f"{engine.title} has a file for this layer that comes with {' and '.join(own.unsearched)}, which "
            "tilepick cannot time, so a new file might be slower; keep the engine's, or add --force"
        )


def _print_entries(entries: Sequence[Entry]) -> None:
    """Speed-ups are over the default of the engine's Triton kernel, and over the file that it finds today."""
    gains = {
        "default": [entry.default_us and entry.default_us / entry.time_us for entry in entries],
        "its file": [entry.tuned_us and entry.tuned_us / entry.time_us for entry in entries],
    }
    gains = {name: values for name, values in gains.items() if any(values)}
    headers = [f"{_HEADERS[setting]:>4}" for setting in entries[0].config]
    first = " ".join([f"{'tokens':>6}", *headers, f"{'µs':>9}"])
    print(first, *(f"{name:>9}" for name in gains))
    for index, entry in enumerate(entries):
        settings = (f"{x:{len(header)}}" for x, header in zip(entry.config.values(), headers, strict=True))
        cells = (f"{gain:8.2f}×" if (gain := values[index]) else "   failed" for values in gains.values())
        print(f"{entry.tokens:6}", *settings, f"{entry.time_us:9.1f}", *cells)
    means = (f"{geometric_mean(filter(None, values)):8.2f}×" for values in gains.values())
    print("geometric mean".ljust(len(first)), *means)


COMMANDS = {"moe": moe}
