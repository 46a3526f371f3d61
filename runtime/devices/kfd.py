"""Finds a visible AMD GPU in the kernel driver's topology, the way ROCm would, without opening it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilepick.devices.description import Device
from tilepick.devices.presets import identify_amd

# The topology has no product name. These PCI ids tell apart cards that share a chip, and name partitions.
_CARDS = {
    "AMD Instinct MI300A": (0x74A0,),
    "AMD Instinct MI308X": (0x74A2,),
    "AMD Instinct MI300X": (0x74A1, 0x74A9, 0x74B5, 0x74BD),
    "AMD Instinct MI325X": (0x74A5, 0x74B9),
    "AMD Instinct MI350X": (0x75A0, 0x75B0),
    "AMD Instinct MI355X": (0x75A3, 0x75B3),
}
# Those of a CDNA compute unit, or of an RDNA work-group processor, which is what HIP counts there.
_SIMDS_A_UNIT = 4


class _Node(NamedTuple):
    path: Path
    properties: dict[str, int]


def amd_gpu(root: Path, index: int = 0) -> Device | None:
    if not (root / "dev/kfd").exists():
        return None
    nodes = _usable_gpus(root)
    for listed in (os.environ.get("ROCR_VISIBLE_DEVICES"), hip_visible_devices()):
        if listed is not None:
            nodes = _chosen(nodes, listed)
    return _device(nodes[index]) if index < len(nodes) else None


def hip_visible_devices() -> str | None:
    """Return hIP's list, which numbers the GPUs that ROCr leaves; None for all of them.

    An empty list hides every GPU. Older runtimes, such as ROCm 5.2's, take it for unset.
    """
    return os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))


def _usable_gpus(root: Path) -> list[_Node]:
    """List the GPUs that can be used.

    A container sees the topology of every GPU, but has the render nodes of its own only.
    """
    folders = [path for path in root.glob("sys/class/kfd/kfd/topology/nodes/*") if path.name.isdigit()]
    nodes = [_Node(path, read_properties(path)) for path in sorted(folders, key=lambda path: int(path.name))]
    return [
        node
        for node in nodes
        if node.properties.get("simd_count", 0) >= _SIMDS_A_UNIT
        and node.properties.get("gfx_target_version")
        and (root / f"dev/dri/renderD{node.properties.get('drm_render_minor')}").exists()
    ]


def _chosen(nodes: Sequence[_Node], listed: str) -> list[_Node]:
    """Return the GPUs that a list names.

    Each entry is an index or the start of a UUID. The list ends at one that names no new GPU.
    """
    chosen: list[_Node] = []
    for entry in (text.strip().upper() for text in listed.split(",")):
        if entry.startswith("GPU-"):
            named = [n for n in nodes if f"GPU-{n.properties.get('unique_id', 0):016X}".startswith(entry)]
        else:
            named = [node for index, node in enumerate(nodes) if entry == str(index)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def _device(node: _Node) -> Device:
    found = node.properties
    version = found["gfx_target_version"]
    caches_kb = [read_properties(path).get("size", 0) for path in node.path.glob("caches/*")]
    return identify_amd(
        card=next((card for card, ids in _CARDS.items() if found.get("device_id") in ids), ""),
        arch=f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}",
        compute_units=found["simd_count"] // _SIMDS_A_UNIT,
        warp_size=found.get("wave_front_size", 0),
        shared_bytes=found.get("lds_size_in_kb", 0) << 10,
        cache_bytes=max(caches_kb, default=0) << 10,
    )


def read_properties(folder: Path) -> dict[str, int]:
    """Read a node's properties. They are empty for a GPU that the process's control group may not use."""
    try:
        lines = [line.partition(" ") for line in (folder / "properties").read_text().splitlines()]
    except OSError:
        return {}
    return {name: int(value) for name, _, value in lines if value.isdigit()}
