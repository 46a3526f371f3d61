"""An op that is measured by calling the user's own functions on PyTorch tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilepick.ops.file_op import Config, FileOp


class TorchOp(FileOp):
    """The `OP` of a Python file, for `tilepick datagen --op FILE.py`.

    `sizes` maps each size to the range or list that problems are drawn from; `sample(rng)` may return some
    or all of them instead. With names alone, problems come from --shapes. `variants` maps each other field
    to its default. `config` maps each setting to its values, or lists configurations (dicts or
    `triton.Config`s), or is a function of the variant fields that returns either.

    `inputs(p)` returns a tuple of arguments for the problem `p`, whose dtypes are PyTorch's. Tensors that it
    makes are on the device. `launch(config, *inputs)` returns the output tensor or tensors, and
    `reference(*inputs)` what they should be, within `tolerance`. `build(config)` fills the disk cache of a
    compiler other than Triton, on many cores. `files` lists sources whose edits make timings stale.

    The other keywords are `Op`'s: `rules`, `flops`, `bytes_moved`, `blocks`, `group` and `defaults`.
    """

    runner = "tilepick.kernels.op_files.torch_runner:TorchRunner"

    def __init__(
        self,
        name: str,
        sizes: Mapping[str, Sequence[int]] | Sequence[str],
        *,
        config: Any,
        inputs: Callable[[Any], Any],
        launch: Callable[..., Any],
        reference: Callable[..., Any] | None = None,
        tolerance: float | None = None,
        build: Callable[[Config], object] | None = None,
        **rest: Any,
    ) -> None:
        super().__init__(name, sizes, config=config, **rest)
        self.inputs, self.launch, self.reference, self.build = inputs, launch, reference, build
        self.tolerance = tolerance
        for field in ("inputs", "launch", "reference", "build"):
            function = getattr(self, field)
            if not callable(function) and (function is not None or field in ("inputs", "launch")):
                raise self.mistake(field, f"it is {function!r}; give a function")
        if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
            raise self.mistake("tolerance", f"it is {tolerance!r}; give a relative error, as in 0.01")
