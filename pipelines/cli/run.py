"""The commands of the Triton tuner."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilepick.errors import InputError
from tilepick.installing import variables
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._handover import Handover
from tilepick.pipelines.cli._output import print_json, print_table, printable

if TYPE_CHECKING:
    from tilepick.integrations.tuner.status import KernelStatus


def run(
    command: Annotated[list[str], typer.Argument(help="The command, after `--`.", metavar="-- COMMAND...")],
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Time nothing and learn nothing, so that runs repeat.")
    ] = False,
    bundle: Annotated[
        list[Path] | None, typer.Option(help="Start from what `tilepick bundle` wrote. May be repeated.")
    ] = None,
) -> None:
    """Run a command, with tilepick's tuner in place of Triton's in it and in its children."""
    for path in bundle or ():
        if not path.is_file():
            raise InputError(f"there is no bundle at {path}; `tilepick bundle` writes one")
    raise Handover(command, variables(bundle or (), frozen))


def status(json: options.Json = False) -> None:
    """List each Triton kernel that the tuner has met: its sizes, its picks, its time and its gain."""
    from tilepick.integrations.tuner.status import kernel_statuses

    found = kernel_statuses()
    if json:
        print_json({"kernels": [kernel.to_json() for kernel in found]})
    elif found:
        for machine in dict.fromkeys((kernel.card, kernel.compiler) for kernel in found):
            print(printable(", ".join(machine)))
            _print([kernel for kernel in found if (kernel.card, kernel.compiler) == machine])
    else:
        print("No kernel has been met yet; start your program with `tilepick run -- COMMAND`.")


def bundle(
    out: Annotated[Path, typer.Option(help="The file to write. A bundle that is there is added to.")],
    others: Annotated[list[Path] | None, typer.Argument(help="Other bundles to merge in.")] = None,
    json: options.Json = False,
) -> None:
    """Write all that the Triton tuner has learned here, and in any other bundles, as one file."""
    from tilepick.integrations.tuner.bundles import read_bundle, write_bundle
    from tilepick.integrations.tuner.journal import journals

    merged = [*([out] if out.exists() and (out.is_dir() or out.stat().st_size) else []), *(others or ())]
    records = [record for path in merged for record in read_bundle(path)]
    records += [record for journal in journals() for record in journal.read_new()]
    if not records:
        raise InputError("nothing has been learned yet; start your program with `tilepick run -- COMMAND`")
    identities = [record.identity for record in write_bundle(out, records)]
    kernels, machines = (
        len({x.code for x in identities}),
        sorted({f"{x.card}, {x.compiler}" for x in identities}),
    )
    if json:
        print_json(
            {"bundle": str(out), "kernels": kernels, "problems": len(identities), "machines": machines}
        )
    else:
        print(
            f"Wrote {out}: {kernels} kernels, {len(identities)} problems, on {printable('; '.join(machines))}"
        )


def _print(kernels: list["KernelStatus"]) -> None:
    def row(kernel: "KernelStatus") -> list[str]:
        ranges = kernel.telling_sizes().items()
        sizes = " ".join(
            f"{name}={low}" + (f"..{high}" if high > low else "") for name, (low, high) in ranges
        )
        picks = ", ".join(f"{count} {how}" for how, count in kernel.picks.items())
        gain = f"{kernel.gain:.2f}x" if kernel.gain else "-"
        return [kernel.kernel, kernel.module, sizes, picks, f"{kernel.seconds:.1f}", gain]

    print_table(["kernel", "module", "sizes", "picks", "seconds", "gain"], map(row, kernels), text_columns=4)
    for kernel in kernels:
        if kernel.disagreements:
            first = kernel.disagreements[0]
            told = f"results differ on {len(kernel.disagreements)} of its problems; on the first, "
            told += f"{len(first['others'])} disagree with the pick, such as {first['others'][0]}"
            print(printable(f"{kernel.kernel}: {told}"))
        if kernel.left_to_triton:
            print(printable(f"{kernel.kernel}: Triton tuned it, as {kernel.left_to_triton}"))


# All that follows the command's first word is the command's own.
vars(run)["context_settings"] = {"allow_interspersed_args": False}
COMMANDS = {"run": run, "status": status, "bundle": bundle}
