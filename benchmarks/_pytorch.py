"""What the suites that call `tilepick.integrations` share."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks._environment import variable_set
from tilepick.devices.discovery import host_gpu, local_device
from tilepick.errors import DeviceError
from tilepick.kernels.ops.gemm.torch import torch_version
from tilepick.selection.locate import MODEL_VARIABLE
from tilepick.selection.select import forget_models


class Place(NamedTuple):
    device: str
    dtype: Any

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def facts(self) -> dict[str, str]:
        return {"device": local_device().card, "dtype": str(self.dtype), "versions": torch_version()}

    def synchronize(self) -> None:
        import torch

        if self.on_gpu:
            torch.cuda.synchronize()


def place() -> Place:
    """The GPU if there is one. On a CPU these suites only show that they work."""
    torch_version()
    import torch

    if host_gpu() is None:
        return Place("cpu", torch.float32)
    if not torch.cuda.is_available():
        raise DeviceError("this build of PyTorch cannot use the GPU; install one that can")
    return Place("cuda", torch.float16)


def serving_from(model: Path | None) -> AbstractContextManager[None]:
    """A model answers for its own op. The other op keeps the one that it had."""
    earlier = os.environ.get(MODEL_VARIABLE, "")
    return variable_set(MODEL_VARIABLE, os.pathsep.join([str(model or ""), earlier]))


@contextmanager
def always_serving(on: bool) -> Iterator[None]:
    """Sets whether tilepick also serves the calls that it expects PyTorch to run faster."""
    try:
        with variable_set("TILEPICK_ALWAYS", str(int(on))):
            forget_models()  # or the verdicts so far would stand
            yield
    finally:
        forget_models()
