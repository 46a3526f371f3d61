"""Writes the file of fused MoE configurations that vLLM or SGLang loads, from a model."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tilepick.devices.discovery import host_gpu
from tilepick.errors import InputError
from tilepick.integrations.export.request import Request
from tilepick.integrations.moe import arguments
from tilepick.integrations.moe.baselines import (
    Baselines,
    ask_baselines,
    ask_defaults,
    nearest_entries,
    unsearched_in,
)
from tilepick.integrations.moe.engines import ENGINES, TOKEN_COUNTS, Engine
from tilepick.integrations.moe.files import TunedFile, down_name
from tilepick.integrations.moe.prediction import predict
from tilepick.integrations.moe.server import Checkpoint, Server
from tilepick.integrations.moe.tuning import layer_problems


def export(request: Request) -> None:
    """Writes the file for the layer of the config.json in --shapes, and says which entries are predicted."""
    assert request.shapes
    model, say = request.model, request.say
    engine = replace(ENGINES[request.format], on_rocm=model.op.name.endswith("_rocm"))
    if model.op.name != engine.op_name:
        raise InputError(
            f"{model.path} is a model of {model.op.name}; train one on the --data of "
            f"`tilepick moe --engine {engine.name}`"
        )
    (dtype,), tokens = request.fields.texts(model.op), arguments.token_counts(request.tokens)
    checkpoint = arguments.read_checkpoint(
        Path(request.shapes), request.tp or 1, dtype, request.fuse_shared or None
    )
    model.require((checkpoint.layer.dtype,))
    engine.quantisation(checkpoint.layer)
    arguments.check_folder(request.out)
    tokens, toolchain = (
        sorted({*TOKEN_COUNTS, *tokens}),
        ", ".join(model.manifest["provenance"].get("toolchain", ())),
    )
    own = _baselines(request, engine, checkpoint, tokens)
    file = TunedFile(engine, own.layer, request.out, own.file_name, toolchain, is_measured=False)
    own = _with_present_file(own, file, tokens)
    say(own.server.describe(engine))
    if own.doubts_shared:
        say(arguments.shared_experts_note(engine, own.layer))
    if own.unsearched:
        raise InputError(
            f"{engine.title} has a file for this layer that comes with {' and '.join(own.unsearched)}, "
            "which a predicted one would lack; keep the engine's"
        )
    entries = predict(model, layer_problems(model.op, own.layer, tokens), own.default, own.tuned)
    counts = Counter(entry.source for entry in entries.values())
    say(f"{counts['measured']} entries were measured on {model.device.card}")
    say(f"{counts['predicted']} are predicted, and have not been run on this layer")
    say(f"{counts['default']} are {engine.title}'s default, as no clear gain is predicted")
    if own.tuned:
        say(f"{counts['tuned']} are from the file that {engine.title} has for this layer")
    file.write({count: entry.config for count, entry in entries.items()})
    arguments.say_how_to_use(file, own.server, say)


def _baselines(request: Request, engine: Engine, checkpoint: Checkpoint, tokens: list[int]) -> Baselines:
    """Ask the engine as much as it can tell on this host."""
    card, gpu = request.model.device.card, host_gpu()
    if engine.is_installed and gpu and gpu.card == card:
        return ask_baselines(engine, checkpoint, tokens)
    layer = checkpoint.layer.with_shared_fused() if checkpoint.fuse_shared else checkpoint.layer
    if not engine.is_installed:
        request.say(
            f"warning: {engine.title} is not installed, so no entry is compared with its own"
            + (", and the folder lacks its files for other models" if engine.name == "sglang" else "")
        )
    return Baselines(
        layer,
        engine.file_name(layer, card),
        default=ask_defaults(engine, layer, tokens) if engine.is_installed else {},
        tuned={},
        unsearched=[],
        server=Server(None, f"this host has no {card}" if engine.is_installed else "it is not installed"),
        doubts_shared=bool(layer.shared) and engine.name == "sglang",
    )


def _with_present_file(own: Baselines, file: TunedFile, tokens: list[int]) -> Baselines:
    """Take the tuned entries from the file that the new one would supersede, not from an earlier export."""
    if not (present := next(iter(file.present()), None)):
        return replace(own, tuned={}, unsearched=[])
    try:
        stored = json.loads(present.read_bytes())
        entries = {int(count): entry for count, entry in stored.items() if count != "triton_version"}
        has_down_file = present.with_name(down_name(present)).exists()
        unsearched = unsearched_in(file.engine, entries, has_down_file)
        return replace(own, tuned=nearest_entries(file.engine, entries, tokens), unsearched=unsearched)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(f"{present} is not a tuned file ({error!r}); move it away") from None
