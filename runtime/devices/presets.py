"""Devices known by name, and how a card that a driver reports is matched to them."""

import re
from dataclasses import replace
from typing import Any

from tilepick.devices.capabilities import Capability, bare_arch, capabilities_of
from tilepick.devices.description import Device
from tilepick.errors import unknown


def _rates(half: float, fp32: float, eight_bit: bool = False) -> dict[str, float]:
    rates = {"fp16": half, "bf16": half, "fp32": fp32}
    return rates | {"fp8": 2 * half, "bf8": 2 * half} if eight_bit else rates


def _nvidia(
    name: str, card: str, arch: str, units: int, gbs: float, rates: dict[str, float], cache_mb: int, kb: int
) -> Device:
    threads = 1536 if arch in ("sm_86", "sm_89", "sm_120") else 2048
    return Device(
        name, "nvidia", arch, units, gbs, rates, cache_mb << 20, 32, kb << 10, 64 << 10, threads, card
    )


def _amd(
    name: str, card: str, arch: str, units: int, gbs: float, rates: dict[str, float], cache_mb: int, kb: int
) -> Device:
    wave, registers = (64, 128 << 10) if Capability.MFMA in capabilities_of(arch) else (32, 192 << 10)
    return Device(name, "amd", arch, units, gbs, rates, cache_mb << 20, wave, kb << 10, registers, card=card)


# Rates are for dense matrices with fp32 sums. The figures were checked against:
# - the card, for the units, cache and shared memory of h100;
# - ROCm's "AMD GPU specifications", for all but the rates of AMD's cards other than mi308x;
# - the system files of NVIDIA's aiconfigurator, for the rates of a100, h100, h200, l4 and l40s and
#   the TFLOPS of b200;
# - drivers' reports that users have published, for the units of h20 and the units and cache of h200 and b200;
# - others' quotations of the datasheets, for the bandwidth of b200 and the rates of h100-nvl, gh200, a10, the
#   A100's other forms, the GeForces, mi250x, mi300x, mi300a, mi325x, mi350x and mi355x.
# The rest are not checked. h20 and mi308x have no public datasheet, so theirs are estimates.
_PRESETS = (
    _nvidia("h100", "NVIDIA H100 80GB HBM3", "sm_90", 132, 3350, _rates(989, 67, True), 50, 227),
    _nvidia("h200", "NVIDIA H200", "sm_90", 132, 4800, _rates(989, 67, True), 60, 227),
    _nvidia("h100-pcie", "NVIDIA H100 PCIe", "sm_90", 114, 2000, _rates(756, 51, True), 50, 227),
    _nvidia("h100-nvl", "NVIDIA H100 NVL", "sm_90", 132, 3900, _rates(835, 60, True), 60, 227),
    _nvidia("gh200", "NVIDIA GH200", "sm_90", 132, 4000, _rates(989, 67, True), 60, 227),
    _nvidia("h800", "NVIDIA H800", "sm_90", 132, 3350, _rates(989, 67, True), 50, 227),
    _nvidia("h20", "NVIDIA H20", "sm_90", 78, 4000, _rates(148, 44, True), 60, 227),
    _nvidia("b200", "NVIDIA B200", "sm_100", 148, 7700, _rates(2250, 75, True), 126, 227),
    _nvidia("a100", "NVIDIA A100", "sm_80", 108, 2039, _rates(312, 19.5), 40, 163),
    _nvidia("a10", "NVIDIA A10", "sm_86", 72, 600, _rates(125, 31), 6, 99),
    _nvidia("l40s", "NVIDIA L40S", "sm_89", 142, 864, _rates(362, 92, True), 96, 99),
    _nvidia("l4", "NVIDIA L4", "sm_89", 58, 300, _rates(121, 30, True), 48, 99),
    # A GeForce sums in fp32 at half the rate that it has for fp16 sums.
    _nvidia("rtx4090", "NVIDIA GeForce RTX 4090", "sm_89", 128, 1008, _rates(165, 83, True), 72, 99),
    _nvidia("rtx5090", "NVIDIA GeForce RTX 5090", "sm_120", 170, 1792, _rates(210, 105, True), 96, 99),
    _amd("mi100", "AMD Instinct MI100", "gfx908", 120, 1229, _rates(185, 46) | {"bf16": 92.3}, 8, 64),
    # One of the card's two dies: each is a device of its own.
    _amd("mi250x", "AMD Instinct MI250X", "gfx90a", 110, 1638, _rates(192, 48), 8, 64),
    _amd("mi210", "AMD Instinct MI210", "gfx90a", 104, 1638, _rates(181, 45), 8, 64),
    _amd("mi300x", "AMD Instinct MI300X", "gfx942", 304, 5300, _rates(1307, 163, True), 256, 64),
    _amd("mi325x", "AMD Instinct MI325X", "gfx942", 304, 6000, _rates(1307, 163, True), 256, 64),
    _amd("mi300a", "AMD Instinct MI300A", "gfx942", 228, 5300, _rates(981, 123, True), 256, 64),
    _amd("mi308x", "AMD Instinct MI308X", "gfx942", 80, 5300, _rates(232, 29, True), 256, 64),
    _amd("mi350x", "AMD Instinct MI350X", "gfx950", 256, 8000, _rates(2307, 144, True), 256, 160),
    _amd("mi355x", "AMD Instinct MI355X", "gfx950", 256, 8000, _rates(2517, 157, True), 256, 160),
    # On RDNA the units are work-group processors, as HIP counts them: each is two of the datasheet's CUs.
    _amd("8060s", "AMD Radeon 8060S", "gfx1151", 20, 256, _rates(59, 30), 32, 64),
    _amd("rx9070xt", "AMD Radeon RX 9070 XT", "gfx1201", 32, 640, _rates(195, 49, True), 64, 64),
)
PRESETS = {device.name: device for device in _PRESETS}
# Their matrix units are slowed down, so their rates say nothing of another card's.
_THROTTLED = ("h20", "mi308x")
_BRANDS = re.compile(r"\b(nvidia|geforce|amd|instinct|radeon)-")
# They begin with a preset's product name, and have other numbers of units.
_OTHER_PRODUCTS = re.compile(r"h800-(pcie|nvl)|rtx-4090-d\b|laptop")
# So have these, whose data is filed under the preset's name and their units.
_OTHER_UNITS = re.compile(r"h800-.*(pcie|nvl)|a100-.*64g")
# A preset's chip with other memory or clocks. Tiles fall alike, so they share its name, data and models.
_EDITIONS: dict[str, dict[str, Any]] = {
    "a100-.*40g": {"bandwidth_gbs": 1555},
    "a100-.*pcie": {"bandwidth_gbs": 1935},
    "gh200-.*(144g|hbm3e)": {"bandwidth_gbs": 4900},
    "h20-.*(141g|3e)": {"bandwidth_gbs": 4800},
    "h200-.*nvl": {"peak_tflops": _rates(835, 60, True)},
}
# What follows a product's name without making it another chip: its memory and its form.
_DETAILS = re.compile(r"(-(\d+gb?|hbm\w+|3e|sxm\d?|pcie|nvl|oam|vf|hf|graphics))*")


def preset_for_card(card: str) -> Device | None:
    """Find a card's preset by whole words, since an H200 is no H20.

    Whoever has the card should still compare the units.
    """
    if _OTHER_PRODUCTS.search(product := _product(card)):
        return None
    preset = next((d for d in _PRESETS if f"{product}-".startswith(f"{_product(d.card)}-")), None)
    edition = next((figures for pattern, figures in _EDITIONS.items() if re.match(pattern, product)), None)
    return replace(preset, **edition) if preset and edition else preset


def is_lookalike(card: str) -> bool:
    """Say whether a card's name holds a preset's, though it has other numbers of units."""
    return any(pattern.search(_product(card)) for pattern in (_OTHER_PRODUCTS, _OTHER_UNITS))


def preset_for_product(name: str) -> Device | None:
    """Return the preset that a product name means, however it is spelt.

    >>> preset_for_product("NVIDIA_A100-SXM4-80GB").name, preset_for_product("RTX 4090").name
    ('a100', 'rtx4090')
    """
    if is_lookalike(name):
        return None
    product = _product(name)
    if (preset := preset_for_card(name)) and _DETAILS.fullmatch(product.removeprefix(_product(preset.card))):
        return preset
    return PRESETS.get(product.removesuffix("-sxm").removesuffix("-sxm5"))


def _product(card: str) -> str:
    return _BRANDS.sub("", slug(card))


def preset_for_arch(arch: str) -> Device:
    """Return the usual card of an architecture."""
    usual = {device.arch: device for device in reversed(_PRESETS)}
    bare = bare_arch(arch)
    if bare not in usual:
        raise unknown("architecture", arch, [*sorted(usual), "or give --device a description file"])
    return usual[bare]


def identify_amd(card: str, arch: str, compute_units: int, cache_bytes: int, **limits: int) -> Device:
    """Identify a device from what ROCm reports. A limit of zero is one that it does not know."""
    named = preset_for_card(card)
    # A name that matches no preset says little: many cards call themselves "AMD Radeon Graphics".
    known = card if named and named.arch == arch else ""
    device = identify("amd", known, arch, compute_units, **{name: x for name, x in limits.items() if x})
    # HIP and older kernel drivers stop at L2, and cold timing must also empty the Infinity Cache behind it.
    largest = max(cache_bytes, device.cache_bytes)
    usual = PRESETS.get(device.name)
    return replace(device, cache_bytes=largest, card=card or (usual.card if usual else f"AMD {arch}"))


def identify(vendor: str, card: str, arch: str, compute_units: int, **limits: Any) -> Device:
    """Return the device that a driver reports. A card with an unusual CU count is a device of its own."""
    same_vendor = [device for device in _PRESETS if device.vendor == vendor]
    same_arch = [device for device in same_vendor if device.arch == arch]
    named = preset_for_card(card)
    if not same_arch and Capability.TMA in (capabilities := capabilities_of(arch)):
        same_arch = [device for device in same_vendor if device.capabilities == capabilities]
    alike = [
        d for d in same_arch or same_vendor if d.name not in _THROTTLED or d.compute_units == compute_units
    ]
    like = named or min(alike, key=lambda d: abs(d.compute_units - compute_units))
    device = replace(like, card=card, arch=arch, compute_units=compute_units, **limits)
    if device.same_chip(like) and (named or not card):
        return device
    share = compute_units / like.compute_units
    rates = {
        dtype: rate * share
        for dtype, rate in like.peak_tflops.items()
        if same_arch or dtype not in ("fp8", "bf8")
    }
    name = f"{like.name}-{compute_units}cu" if named else unlisted_name(device)
    return replace(device, name=name, peak_tflops=rates)


def unlisted_name(device: Device) -> str:
    """Return what a card is called while it has no preset."""
    stem = slug(device.card.removeprefix("NVIDIA")) if device.vendor == "nvidia" else ""
    return f"{stem or device.arch}-{device.compute_units}cu"


def as_named_today(stored: Device) -> Device:
    """Give a card that was measured before it had a preset the preset's name. It keeps its own figures."""
    if stored.name != unlisted_name(stored):
        return stored
    named = [preset_for_card(stored.card)] if stored.vendor == "nvidia" else _PRESETS
    preset = next((preset for preset in named if preset and preset.same_chip(stored)), None)
    return replace(stored, name=preset.name) if preset else stored


def slug(text: str) -> str:
    """Return text reduced to what is safe in a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]
