"""The command that makes a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tilepick.errors import InputError, TilepickError
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, print_scores, print_table, say

Cache = Annotated[
    str | None, typer.Option(help="Use cold- or warm-cache timings. Default: cold if there are any.")
]


def train(
    data: Annotated[
        Path | None, typer.Option(help="The data folder. Default: each that the Triton tuner has recorded.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The model folder to write.")] = None,
    device: options.StoredDevice = None,
    cache: Cache = None,
    tune: Annotated[bool, typer.Option("--tune", help="Search settings on validation folds.")] = False,
    warm_start: Annotated[Path | None, typer.Option(help="Go on from this model.")] = None,
    max_kernels: Annotated[
        int | None, typer.Option(min=1, help="Keep the best N kernels of each variant.")
    ] = None,
    effort: Annotated[
        int, typer.Option(min=1, help="Train up to this many times longer, for fewer bad picks.")
    ] = 1,
    vendor: options.Vendor = True,
    ck_recipe: options.CkRecipe = False,
    score: Annotated[bool, typer.Option(help="Score on held-out problems first.")] = True,
    default: Annotated[
        bool, typer.Option(help="Make it the model that this device's picks come from.")
    ] = True,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Fit a model, score it on held-out problems, and make it this device's default."""
    from tilepick.datagen.store.load import load_dataset
    from tilepick.models.training.fit import Settings
    from tilepick.pipelines.recorded import Job, recorded_jobs
    from tilepick.pipelines.train import TrainingOptions, train_model

    training = TrainingOptions(
        Settings(seed=seed, effort=effort), tune, max_kernels, warm_start, vendor=vendor
    )
    if data and not out:
        raise InputError("--data needs --out; name the model folder to write")
    if data and out:
        jobs = [Job(data, device, out)]
    else:
        jobs = recorded_jobs(device, everything=bool(out) or training != TrainingOptions())
        if out and len(jobs) > 1:
            raise InputError(
                f"--out holds one model; choose with --data: {', '.join(str(j.data) for j in jobs)}"
            )
        jobs = [job._replace(out=out or job.out) for job in jobs]
    results = []
    for job in jobs:
        try:
            dataset = load_dataset(job.data, job.device, cache)
            notes = train_model(dataset, job.out, training, ck_recipe, score, say, make_default=default)
        except Exception as error:  # whatever it is, it must not cost the other kernels their models
            if len(jobs) == 1:
                raise
            say(f"{job.data} is passed over: {error if isinstance(error, TilepickError) else repr(error)}")
            continue
        job.note_done()
        results.append({"model": str(job.out), **notes})
        if not json:
            _print(job.out, notes, score, bool(dataset.winner_only.all()))
    if not jobs:
        say("every recorded kernel's model is up to date")
    if json:
        print_json(results[0] if out else {"models": results})
    if len(results) < len(jobs):
        raise typer.Exit(1)


def _print(out: Path, notes: dict[str, Any], score: bool, only_winners: bool) -> None:
    merit = "share of wins" if only_winners else "mean efficiency"
    for variant, curve in notes["training"].get("curve", {}).items():
        print(f"Best kernels for {variant}, and the {merit} that the first N allow, in sample")
        rows = ([entry["kernel"], count, f"{entry['mean']:.2%}"] for count, entry in enumerate(curve, 1))
        print_table(["kernel", "N", "mean"], rows)
    if notes["scores"]:
        print_scores(notes["scores"])
    elif score:
        print("Not scored: the data has no problems that can be held out.")
    if baseline := notes["training"]["baseline"]:
        print(f'The model lost to the baseline "{baseline}" on held-out problems, so picks come from that')
    if notes["against_vendor"]:
        _print_against_vendor(notes["against_vendor"])
    made = notes["provenance"]
    if made["left_out_as_faulty"]:
        print(f"Left out {len(made['left_out_as_faulty'])} faulty kernels; model.json names them")
    print(f"Wrote {out}: {made['kernels']} kernels, from {made['rows']} rows of {made['problems']} problems")


def _print_against_vendor(scores: dict[str, Any]) -> None:
    def cells(own: dict[str, float]) -> list[str]:
        return [f"{own['speedup']:.3f}", f"{own['losses']:.1%}", f"{own['worst']:.2f}"]

    print("Speed-up over the vendor's library, out of fold: of every pick, and with some calls left to it")
    print_table(
        ["variant", "problems", "always", "lose 3%", "worst", "calls run", "as served", "lose 3%", "worst"],
        (
            [
                name,
                own["problems"],
                *cells(own["always"]),
                f"{own['share_run']:.0%}",
                *cells(own["as_served"]),
            ]
            for name, own in scores.items()
        ),
    )


COMMANDS = {"train": train}
