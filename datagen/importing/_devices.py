"""Keeps the rows that were measured on the device that they are to be filed under."""

import re

from tilepick.datagen.readers import Results
from tilepick.datagen.readers._columns import numbers
from tilepick.datagen.readers._roles import ARCHITECTURES, CARDS, UNIT_COUNTS
from tilepick.datagen.readers._tables import Table
from tilepick.devices.description import Device
from tilepick.devices.presets import PRESETS, is_lookalike, preset_for_card, slug

_ARCH = re.compile(r"gfx[0-9a-f]+|sm_?\d+")
_INDEX = re.compile(r"(?i)(?:cuda|hip|gpu)?[ :]?\d*(?:\.0)?")
# A brand and a model number, or a model alone, as in Tesla T4, RTX A4000, V100 and MI50.
_PRODUCT = re.compile(
    r"(?:nvidia|tesla|geforce|quadro|titan|[rg]tx|radeon|instinct|intel)\D*(?:\d|titan|-v$)"
    r"|(?:^|-)(?:t4|(?:[abhlpvw]|g[bh]|mi|rx)\d{2,4}[a-z]{0,2})(?:-|$)"
)
_BRANDS = {"nvidia": "nvidia|geforce", "amd": "radeon|instinct"}
_MOST_NAMED = 5


def keep_device(results: Results, device: Device) -> None:
    """Leave out other devices' rows.

    A column that names none, such as a GPU's index, is left to `_repeats`.
    """
    table = results.table
    for frame in (results.rows.filter(["arch"]), *([table.frame] if table else [])):
        for name in (name for name in (*ARCHITECTURES, *CARDS) if name in frame):
            for value in (values := frame[name].dropna().unique()):
                if other := _other_device(str(value), device):
                    why = f"measured on {other}, and --device {device.name} is {device.arch}"
                    results.leave_out(frame[name] == value, why)
            if unknown := [repr(text[:60]) for text in map(str, values) if _is_unknown(text, device)]:
                results.notes.append(
                    f"took the {name} {', '.join(unknown[:_MOST_NAMED])} for {device.name}, as no known "
                    "card has that name; --where keeps the rows of one"
                )
    for name in UNIT_COUNTS:
        if table and name in table.frame:
            _keep_unit_count(results, table, name, device)


def _keep_unit_count(results: Results, table: Table, name: str, device: Device) -> None:
    units = numbers(table, name).dropna()
    for count in units[units != device.compute_units].unique():
        why = f"measured on {count:.0f} CUs, and --device {device.name} has {device.compute_units}"
        results.leave_out(units == count, why)


def _other_device(text: str, device: Device) -> str | None:
    """Return the device or architecture that `text` names, unless that is `device` or is not known."""
    if _is_named(text, device):
        return None
    if is_lookalike(text):
        return None if _may_be_lookalike(device, of=_preset_in(text)) else text
    if preset := _preset_in(text):
        # A description file has a name of its own.
        same = preset.name == device.name or (device.name not in PRESETS and preset.same_chip(device))
        return None if same else preset.name
    if arch := _ARCH.search(text.lower()):
        return arch[0] if arch[0].replace("_", "") != device.arch.replace("_", "") else None
    if slug(text) == "cpu":
        return None if device.vendor == "cpu" else text
    # A preset's own card would have been known. Of a described one, only the vendor is.
    is_rivals = any(re.search(brands, slug(text)) for x, brands in _BRANDS.items() if x != device.vendor)
    return text if is_rivals or (device.name in PRESETS and _PRODUCT.search(slug(text))) else None


def _may_be_lookalike(device: Device, of: Device | None) -> bool:
    """Tell whether `device` is a described one with the preset's architecture and other compute units."""
    if device.name in PRESETS:
        return False
    return of is None or (of.arch == device.arch and not of.same_chip(device))


def _is_named(text: str, device: Device) -> bool:
    return slug(text) in (slug(device.name), slug(device.card))


def _preset_in(text: str) -> Device | None:
    words = set(slug(text).split("-"))
    named = [name for name in PRESETS if set(name.split("-")) <= words]
    return PRESETS[max(named, key=len)] if named else preset_for_card(text)


def _is_unknown(text: str, device: Device) -> bool:
    known = _is_named(text, device) or _preset_in(text) or _other_device(text, device)
    return not (known or _ARCH.search(text.lower()) or _INDEX.fullmatch(text))
