"""tilepick's tuner in place of `triton.autotune`, and hooks that prune or record Triton's own autotuner."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilepick.devices.discovery import local_device
from tilepick.devices.lookup import resolve_device
from tilepick.errors import InputError, NoKernelError, TilepickWarning, ZeroSizeError
from tilepick.integrations._configs import DEFAULT_TOP, best_first, check_top, kernel_of, model_for
from tilepick.integrations.tuner import takeover
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Problem

__all__ = ["autotune", "early_config_prune", "record_timings"]

# From a kernel's arguments, by name, to a tilepick.Gemm or a tilepick.Attention.
_Describe = Callable[[dict[str, Any]], Problem]
_Path = str | os.PathLike[str]


def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    model: _Path | None = None,
    check: bool = True,
    reference: Callable[..., Any] | None = None,
) -> Callable[[Any], Any]:
    """Takes what `triton.autotune` takes, and gives one kernel the tuner that `tilepick run` gives to all.

    `reference` says what is right, so that no configuration with another result is picked. It is given those
    of the kernel's arguments that it names, on copies. It writes what the kernel should, or returns what the
    kernel's outputs should hold. `model` is a folder that `tilepick train` wrote. Without `check`, the
    configurations' results are not compared with each other.
    """
    from triton.runtime.autotuner import Autotuner

    if not isinstance(model, str | os.PathLike | None):
        raise InputError(f"model must be the path of a model folder, not {model!r}")
    if not (reference is None or callable(reference)):
        raise InputError(f"reference must be a function of the kernel's arguments, not {reference!r}")
    hooks = reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by
    timing = warmup, rep, use_cuda_graph, do_bench, cache_results

    class TunedAutotuner(Autotuner):  # type: ignore[misc]
        run = takeover.run
        tilepick_model, tilepick_check, tilepick_reference = (
            model,
            check,
            staticmethod(reference) if reference else None,
        )

    takeover.prepare_pytorch()
    return lambda kernel: TunedAutotuner(kernel, kernel.arg_names, configs, key, *hooks, *timing)


def early_config_prune(
    problem: _Describe, model: _Path | None = None, top: int = DEFAULT_TOP
) -> Callable[..., list[Any]]:
    """The hook of that name in `triton.autotune`'s `prune_configs_by`. It keeps the model's `top` best.

    `problem` takes the kernel's arguments as a dict, and returns a `tilepick.Gemm` or `tilepick.Attention`.
    `model` is a folder, by default the one that `select_kernel` uses. Where the model cannot rank a problem,
    every configuration is kept, after a warning.
    """
    check_top(top)
    _check_callable(problem)

    def prune(configs: Sequence[Any], named_args: Mapping[str, Any], /, **kwargs: Any) -> list[Any]:
        try:
            described = _described(problem, {**named_args, **kwargs})
            folder = model_for(described, model, local_device())
            order = best_first([config.all_kwargs() for config in configs], described, folder)
        except ZeroSizeError:
            return list(configs[:top])
        except NoKernelError as error:
            warnings.warn(f"Triton tries every configuration: {error}", TilepickWarning, stacklevel=2)
            return list(configs)
        return [configs[index] for index in order[:top]]

    return prune


def record_timings(
    kernel: Any, problem: _Describe, data: _Path, *, device: _Path | None = None
) -> Callable[[], None]:
    """Adds what an autotuned kernel's tuner measures to a data folder. Returns a function that stops it.

    `problem` is as for `early_config_prune`. Give each kernel a folder of its own. `device` is a preset or a
    description file, by default this machine's. The autotuner does not check results, so neither does this.
    """
    from tilepick.datagen.store.folder import list_parts, read_parts
    from tilepick.integrations._recorder import Recorder, timed

    _check_callable(problem)
    tuner = _autotuner(kernel)
    function, run = tuner.base_fn.__name__, tuner.run
    # Configurations are named for their settings alone, so two kernels' would be taken for each other.
    if (parts := list_parts(Path(data))) and not (read_parts(parts, ["source"])["source"] == function).all():
        raise InputError(f"{data} holds timings of other kernels; give {function} a folder of its own")
    recorder = Recorder(Path(data), function, local_device() if device is None else resolve_device(device))

    def recording_run(*args: Any, **kwargs: Any) -> Any:
        earlier = getattr(tuner, "configs_timings", None)
        result = run(*args, **kwargs)
        # The tuner replaces its timings each time that it meets a new key.
        timings = getattr(tuner, "configs_timings", None)
        if timings and timings is not earlier and _are_measured(timings):
            with suppress(ZeroSizeError):
                described = _described(problem, dict(zip(tuner.arg_names, args, strict=False)) | kwargs)
                outcomes = [(kernel_of(config.all_kwargs()), timed(x)) for config, x in timings.items()]
                recorder.add(get_op(described.op), described, outcomes)
        return result

    def stop() -> None:
        tuner.run = run

    tuner.run = recording_run
    return stop


def _are_measured(timings: Mapping[Any, Any]) -> bool:
    """Under `tilepick run`, a pick that was not timed has NaN for its time."""
    import numpy as np

    return not any(np.isnan(timing).any() for timing in timings.values())


def _autotuner(kernel: Any) -> Any:
    """Looks through decorators such as `triton.heuristics`."""
    from triton.runtime.autotuner import Autotuner

    inner = kernel
    while inner is not None and not isinstance(inner, Autotuner):
        inner = getattr(inner, "fn", None)
    if inner is None:
        raise InputError(f"a kernel decorated with triton.autotune is wanted, not {kernel!r}")
    return inner


def _check_callable(problem: object) -> None:
    if not callable(problem):
        raise InputError(f"problem must be a function of the kernel's arguments, not {problem!r}")


def _described(problem: _Describe, arguments: dict[str, Any]) -> Problem:
    if not isinstance(described := problem(arguments), Problem):
        raise InputError(f"problem must return a tilepick.Gemm or a tilepick.Attention, not {described!r}")
    return described
