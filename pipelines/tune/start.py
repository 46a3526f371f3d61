"""The model that tuning goes on from, and the problems on which it is least sure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilepick.devices.description import Device
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.predictor import Predictor
from tilepick.models.ranker import load_pool
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.twins import twins_of


def nearest_shipped(op: Op, device: Device, pools: Mapping[Variant, Sequence[Kernel]]) -> Path | None:
    """Finds the shipped model that knows these kinds of kernel and whose card is most like the device."""
    folders = [ModelFolder(path, op) for path in sorted(SHIPPED.glob(f"*-{op.name}"))]
    suited = [folder for folder in folders if folder.device.vendor == device.vendor and _knows(folder, pools)]

    def distance(folder: ModelFolder) -> tuple[bool, int]:
        return folder.device.arch != device.arch, abs(folder.device.compute_units - device.compute_units)

    return min(suited, key=distance).path if suited else None


def _knows(folder: ModelFolder, pools: Mapping[Variant, Sequence[Kernel]]) -> bool:
    """Whether a model has seen every family of these kernels. Training adds their new traits."""
    for variant, pool in pools.items():
        twin = next((twin for twin in twins_of(folder.op, variant) if twin in folder.variants), None)
        families = {kernel.traits.get("family") for kernel in load_pool(folder, twin)} if twin else set()
        if not all(kernel.traits.get("family") in families for kernel in pool):
            return False
    return True


def least_sure_first(
    predictor: Predictor, problems: Sequence[Problem], pool: Sequence[Kernel]
) -> list[Problem]:
    """Sorts one variant's problems by what the trees' pick and the network's lose in each other's eyes."""
    variant, sizes = problems[0].variant, np.array([problem.sizes for problem in problems])
    trees, network = (
        replace(predictor, network_share=share).scores(variant, sizes, pool, leaders_only=True)
        for share in (0, 1)
    )

    def loss(judge: Array, chooser: Array) -> Array:
        chosen = judge[np.arange(len(sizes)), chooser.argmax(axis=1)]
        return np.exp(judge.max(axis=1)) - np.exp(chosen)

    return [
        problems[place] for place in np.argsort(-loss(trees, network) - loss(network, trees), kind="stable")
    ]
