"""The choices handler behind `install_triton_ranking`."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import config
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V

from tilepick.devices.discovery import host_cpu, local_device
from tilepick.errors import InputError, NoKernelError, TilepickWarning
from tilepick.integrations._configs import best_first, model_for
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.lookup import get_op
from tilepick.selection.locate import ModelLike, named_model

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "scaled_mm", "int_mm")


@dataclass(frozen=True)
class HandlerFactory:
    """Inductor calls this to make its choices handler.

    It pickles this into its caches' keys, or asks the handler for a uuid.
    """

    top: int
    model: Path | None = None
    checksum: int | None = None

    def __call__(self) -> "RankedChoices":
        return RankedChoices(self)


class RankedChoices(InductorChoices):  # type: ignore[misc]
    def __init__(self, settings: HandlerFactory) -> None:
        self._settings = settings

    def uuid(self) -> str:
        return f"tilepick {self._settings}"

    def _finalize_template_configs(
        self,
        template_choices: Any,
        kernel_inputs: Any,
        templates: Any,
        op_name: str,
        *rest: Any,
        **named: Any,
    ) -> list[Any]:
        choices = super()._finalize_template_configs(
            template_choices, kernel_inputs, templates, op_name, *rest, **named
        )
        tiled = [(choice, settings) for choice in choices if (settings := _config(choice))]
        if op_name not in _PRODUCTS or len(tiled) <= self._settings.top:
            return choices
        try:
            problem = _problem(kernel_inputs)
            device = host_cpu() if kernel_inputs.device_type == "cpu" else local_device()
            folder = model_for(problem, self._settings.model, device)
            order = best_first([settings for _, settings in tiled], problem, folder)
        except (InputError, NoKernelError) as error:
            warnings.warn(f"Inductor tries every configuration: {error}", TilepickWarning, stacklevel=2)
            return choices
        dropped = {id(tiled[index][0]) for index in order[self._settings.top :]}
        return [choice for choice in choices if id(choice) not in dropped]


def _config(choice: Any) -> dict[str, Any] | None:
    """Return a choice's settings, or None if it is not a tiled Triton kernel."""
    template, settings = choice.template.uid, choice.params.to_kwargs()
    if not template.startswith("triton::") or not {"BLOCK_M", "BLOCK_N", "BLOCK_K"} <= settings.keys():
        return None
    # Every template that loads through TMA is persistent too.
    return settings | ({"pipeline": "tma", "persistent": True} if "tma" in template else {})


def _problem(inputs: Any) -> Gemm:
    """Return the product that Inductor is compiling.

    A symbolic size has the value that it had when the graph was traced.
    """
    places = [[node is matrix for node in inputs.nodes()].index(True) for matrix in inputs.mat1mat2()]
    (*batch, m, k), (*_, n) = (inputs.shapes_hinted()[place] for place in places)
    a, b = (inputs.strides_hinted()[place] for place in places)
    layout = ("r" if a[-1] == 1 else "c") + ("c" if b[-2] == 1 else "r") + "r"
    return Gemm(m, n, k, math.prod(batch), inputs.dtype(places[0]), layout)


def install(model: ModelLike | None, top: int) -> Callable[[], None]:
    if not hasattr(config, "inductor_choices_class") or not hasattr(
        InductorChoices, "_finalize_template_configs"
    ):
        raise InputError("this PyTorch's Inductor lets no handler choose configurations; upgrade to 2.11")
    folder = named_model(get_op("gemm"), model)
    settings = (
        HandlerFactory(top, folder.path.resolve(), folder.manifest["checksum"])
        if folder
        else HandlerFactory(top)
    )
    earlier_class, earlier_handler = config.inductor_choices_class, V.choices
    # The class puts the handler in the caches' keys, but a thread that has a handler never looks at it again.
    config.inductor_choices_class = settings
    V.set_choices_handler(settings())

    def uninstall() -> None:
        config.inductor_choices_class = earlier_class
        V.set_choices_handler(earlier_handler)

    return uninstall
