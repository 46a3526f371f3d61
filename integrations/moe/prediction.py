"""A layer's entries from a model, with nothing measured."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilepick.integrations.moe.engines import Config
from tilepick.models.ranker import load_ranker
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import select_for

# A predicted gain smaller than this is within a model's error, and not worth leaving the default for.
_MARGIN = 1.02


class Predicted(NamedTuple):
    config: Config
    source: str  # measured, predicted, default, or tuned: from the file that the engine has


def predict(
    model: ModelFolder, problems: Sequence[Any], defaults: Mapping[int, Config], tuned: Mapping[int, Config]
) -> dict[int, Predicted]:
    """Picks an entry for each token count. `defaults` and `tuned` are the engine's, and may be empty."""
    ranker, entries = load_ranker(model.path), {}
    for problem in problems:
        pick = select_for(model.op, problem, model.device, model.path)
        config = {setting: pick.config[setting] for setting in model.op.declaration.config}
        entry = Predicted(config, "measured" if pick.source == "measured" else "predicted")
        if entry.source == "predicted" and tuned:
            entry = Predicted(tuned[problem.tokens], "tuned")
        elif entry.source == "predicted" and (default := defaults.get(problem.tokens)):
            ours, theirs = (ranker.rank(problem, [model.op.kernel(c)])[0].time_us for c in (config, default))
            if theirs <= ours * _MARGIN:
                entry = Predicted(default, "default")
        entries[problem.tokens] = entry
    return entries
