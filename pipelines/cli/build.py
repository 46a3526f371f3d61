"""The command that compiles a pool for a GPU that need not be present."""

from contextlib import closing
from typing import Annotated, Any

import typer

from tilepick.devices.description import Device
from tilepick.devices.discovery import host_gpu
from tilepick.devices.lookup import resolve_device
from tilepick.devices.presets import preset_for_arch
from tilepick.errors import InputError, unknown
from tilepick.ops.lookup import open_op
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._ck import CkSource
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import print_json, print_table, progress_bar, say

_RESOURCES = {
    "amd": {"registers": "VGPRs", "scalar_registers": "SGPRs", "spills": "spills", "shared_bytes": "LDS"},
    "nvidia": {"registers": "registers", "spills": "spills", "shared_bytes": "shared"},
}


def build(
    *,
    arch: Annotated[str | None, typer.Option(help="The target, such as gfx942 or sm_90.")] = None,
    device: options.DeviceName = None,
    op: options.OpName = "gemm",
    fields: VariantFields,
    max_kernels: Annotated[int | None, typer.Option(min=1, help="Build only a spread of each pool.")] = None,
    jobs: options.Jobs = None,
    backend: Annotated[str | None, typer.Option(help="ck for CK's kernels. Default: tilepick's own.")] = None,
    ck: CkSource,
    build_timeout: options.BuildTimeout = None,
    json: options.Json = False,
) -> None:
    """Compile kernels, with no GPU, and report registers, spills and instructions. Exit 1 if one fails."""
    target, operation = _target(arch, device), open_op(op)
    if operation.runner:
        raise InputError(f"{op} is built where it runs; use `tilepick bench` or `datagen` there")
    variants = fields.variants(operation, target)
    if backend not in (None, "triton", "ck"):
        raise unknown("backend to build for", backend, ("triton", "ck"))
    from tilepick.kernels.workers.supervised import Limits
    from tilepick.pipelines.build import build_report, kernels_to_build, runner_report

    seconds, count = Limits(build_seconds=build_timeout).build_seconds, options.job_count(jobs)
    if ck.are_chosen(backend):
        from tilepick.kernels.backends.ck import open_runner

        runner = open_runner(operation, ck.options(target, build_seconds=seconds))
        with closing(runner), progress_bar() as progress:
            report = runner_report(runner, variants, max_kernels, count, progress)
    else:
        kernels = kernels_to_build(operation, target, variants, max_kernels)
        with progress_bar() as progress:
            report = build_report(operation, target, kernels, count, progress, seconds)
    if json:
        print_json(report)
    else:
        _print(report, target)
    if any(entry["status"] == "build_failed" for entry in report):
        raise typer.Exit(1)


def _target(arch: str | None, device: str | None) -> Device:
    if arch and device:
        raise InputError("give either --arch or --device, not both")
    target = preset_for_arch(arch) if arch else resolve_device(device) if device else host_gpu()
    if target is None or target.vendor not in _RESOURCES:
        raise InputError("there is no GPU to build for; name one, as in --arch gfx942 or --device h100")
    return target


def _print(report: list[dict[str, Any]], target: Device) -> None:
    built, resources = [entry for entry in report if entry["status"] == "ok"], _RESOURCES[target.vendor]
    if read := [entry for entry in built if entry["instructions"]]:
        kinds = [k for k in read[0]["instructions"] if target.vendor == "amd" or not k.startswith("buffer")]
        print_table(
            ["kernel", *resources.values(), *kinds],
            ([e["kernel"], *(e[r] for r in resources), *(e["instructions"][k] for k in kinds)] for e in read),
        )
    failures = [entry for entry in report if entry["status"] != "ok"]
    print_table([], ([e["kernel"], e["status"], " ".join(e["reason"].split())] for e in failures), 3)
    say(f"Built {len(built)} of {len(report)} kernels for {target}")


COMMANDS = {"build": build}
