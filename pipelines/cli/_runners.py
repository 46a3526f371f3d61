"""The options that say whose kernels run, and where."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import typer

from tilepick.devices.lookup import DeviceLike
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Runner, Timing
from tilepick.ops.op import Op
from tilepick.pipelines.cli import _ck
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import say

if TYPE_CHECKING:
    from tilepick.kernels.ck.options import CkOptions
    from tilepick.kernels.workers.supervised import Limits

_Fields = TypeVar("_Fields", bound=VariantFields)

Cache = Annotated[
    str | None,
    typer.Option(help="cold (default), or warm to leave operands in the cache. CK is always warm."),
]
Warmup = Annotated[
    int | None, typer.Option(min=0, help="Untimed launches before each sample. Default: 1; for CK, 10.")
]
Repeat = Annotated[
    int | None,
    typer.Option(min=1, help="The most launches that one sample averages. Default: 10; for CK, 50."),
]


@dataclass(frozen=True)
class DeviceOptions:
    """These are the options of a command that measures on one device."""

    backend: options.Backend = None
    jobs: options.Jobs = None
    timeout: Annotated[
        float | None,
        typer.Option(help="Seconds that one kernel may take on a problem. Default: 20 and up; for CK, 120."),
    ] = None
    build_timeout: options.BuildTimeout = None
    ck: _ck.CkFlags = field(default_factory=_ck.CkFlags)

    @property
    def job_count(self) -> int:
        return options.job_count(self.jobs)

    @property
    def with_ck(self) -> bool:
        return self.ck.are_chosen(self.backend)

    def timing(self, cache: str | None, warmup: int | None = None, repeat: int | None = None) -> Timing:
        usual = Timing("cold" if cache is None else cache)
        if self.with_ck:
            if cache == "cold":
                say("warning: CK never empties the cache, so its times are warm whatever --cache says")
            usual = Timing("warm", _ck.WARMUP, _ck.REPEAT)
        return Timing(usual.cache, usual.warmup if warmup is None else warmup, repeat or usual.repeat)

    def with_defaults(self, op: Op, fields: _Fields) -> _Fields:
        """Add the backend's own defaults for the fields that the user did not give."""
        if not self.with_ck:
            return fields
        from tilepick.kernels.ck.dispatcher.route import default_fields

        return replace(fields, given={**default_fields(op), **fields.given})

    def open_device(self, op: Op, device: DeviceLike | None = None) -> AbstractContextManager[Runner]:
        """Open a runner on one device. `device` names the GPU that runs CK."""
        if self.ck.are_chosen(self.backend, device):
            from tilepick.kernels.ck.host import open_fleet

            return closing(open_fleet(op, self._ck_options(device), most=1))
        from tilepick.kernels.workers.local import open_supervised

        return closing(open_supervised(op, self.backend, self._limits()))

    def _ck_options(self, device: DeviceLike | None, **settings: Any) -> CkOptions:
        return self.ck.options(device, build_seconds=self.build_timeout, run_seconds=self.timeout, **settings)

    def _limits(self) -> Limits:
        from tilepick.kernels.workers.supervised import Limits

        return Limits(self.timeout, self.build_timeout)


@dataclass(frozen=True)
class RunnerOptions(DeviceOptions):
    """These are the options of a command that measures on every GPU of this machine, or of a cluster."""

    gpus: Annotated[
        str | None, typer.Option(help="Which of the visible GPUs to use, as in 0,2. Default: all.")
    ] = None
    scheduler: Annotated[str | None, typer.Option(help="Measure on the workers of this dask scheduler.")] = (
        None
    )

    def suited_to(self, op: Op, pool: Sequence[Kernel], vendor: str) -> Self:
        """Choose the backend that runs a model's kernels, unless the user chose one."""
        if self.backend or self.ck.build_dir or self.ck.ck_dir:
            return self
        if all(kernel.traits.get("family") in _ck.FAMILIES for kernel in pool):
            return replace(self, backend="ck")
        own = "cpu" if vendor == "cpu" else "triton"
        return replace(self, backend="torch" if any(map(op.is_vendors, pool)) else own)

    def open(
        self,
        op: Op,
        device: DeviceLike | None = None,
        deadline: float | None = None,
        only: Sequence[str] | None = None,
    ) -> AbstractContextManager[Runner]:
        """Open a fleet.

        The last three arguments are for CK: the GPU that runs it, when its build stops, and the kernels to
        offer.
        """
        with_ck = self.ck.are_chosen(self.backend, device)
        if self.scheduler is not None:
            return self._open_cluster(op, self.scheduler)
        chosen = None if self.gpus is None else [index.strip() for index in self.gpus.split(",")]
        if with_ck:
            from tilepick.kernels.ck.host import open_fleet

            return closing(open_fleet(op, self._ck_options(device, deadline=deadline, only=only), chosen))
        from tilepick.kernels.workers.local import open_host

        return closing(open_host(op, self.backend, self._limits(), chosen))

    def _open_cluster(self, op: Op, scheduler: str) -> AbstractContextManager[Runner]:
        from tilepick.kernels.workers.cluster import open_cluster

        if (backend := "ck" if self.with_ck else self.backend) in ("torch", "ck"):
            raise InputError(
                f"the {backend} backend runs on this machine; leave out --scheduler, and use --shard"
            )
        if self.gpus is not None:
            raise InputError(
                "--gpus is for this machine; with --scheduler, start a worker for each GPU to use"
            )
        return open_cluster(scheduler, op, backend, self._limits(), self.jobs)
