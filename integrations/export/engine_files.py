"""Writes the file of fused MoE configurations that vLLM or SGLang loads, from a model."""

from collections import Counter
from pathlib import Path

from tilepick.errors import InputError
from tilepick.integrations.export.request import Request
from tilepick.integrations.moe.arguments import check_folder, read_layer, say_how_to_use, token_counts
from tilepick.integrations.moe.baselines import ask_defaults
from tilepick.integrations.moe.engines import ENGINES, TOKEN_COUNTS
from tilepick.integrations.moe.prediction import predict
from tilepick.integrations.moe.tuning import layer_problems


def export(request: Request) -> None:
    """Writes the file for the layer of the config.json in --shapes, and says which entries are predicted."""
    assert request.shapes
    engine, model, say = ENGINES[request.format], request.model, request.say
    if model.op.name != engine.op_name:
        raise InputError(
            f"{model.path} is a model of {model.op.name}; train one on the --data of "
            f"`tilepick moe --engine {engine.name}`"
        )
    (dtype,), tokens = request.fields.texts(model.op), token_counts(request.tokens)
    layer = read_layer(Path(request.shapes), request.tp or 1, dtype, request.fuse_shared, say)
    model.require((layer.dtype,))
    check_folder(request.out)
    problems = layer_problems(model.op, layer, [*TOKEN_COUNTS, *tokens])
    if not engine.is_installed:
        say(f"warning: {engine.title} is not installed, so no entry is compared with its default")
    entries = predict(model, problems, ask_defaults(engine, problems) if engine.is_installed else {})
    counts = Counter(entry.source for entry in entries.values())
    say(f"{counts['measured']} entries were measured on {model.device.card}")
    say(f"{counts['predicted']} are predicted, and have not been run on this layer")
    say(f"{counts['default']} are {engine.title}'s default, as no clear gain is predicted")
    toolchain = ", ".join(model.manifest["provenance"].get("toolchain", ()))
    configs = {count: entry.config for count, entry in entries.items()}
    file = engine.write(request.out, engine.file_name(layer, model.device.card), toolchain, configs)
    say_how_to_use(engine, file, request.out, say)
