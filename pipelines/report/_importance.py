"""Which features the ranker leans on."""

import numpy as np

from tilepick.models.ranker import load_pool, load_predictor
from tilepick.models.winners.neighbours import VOTES
from tilepick.models.winners.predictor import WinnerPredictor
from tilepick.pipelines.report._html import Html, bar, code, note, table
from tilepick.selection.model_folder import ModelFolder

_SHOWN = 15


def gain_shares(model: ModelFolder) -> dict[str, float]:
    """Return each feature's share of the ranker's gain, largest first.

    Features that no tree uses are left out.
    """
    predictor, variant = load_predictor(model), model.variants[0]
    encoder = predictor.encoder
    # The trees know their columns by position only, so encode any one pair to learn the names.
    sizes = np.ones((1, len(model.op.problem.size_fields)), np.int64)
    names = encoder.pair_columns(variant, sizes, encoder.table(load_pool(model, variant)[:1]), np.array([0]))
    trees = predictor.score
    if isinstance(predictor, WinnerPredictor):
        trees, names = predictor.chance, names | dict.fromkeys(VOTES, 0)
    gains = trees.feature_importance("gain")
    ranked = sorted(zip(names, gains.tolist(), strict=True), key=lambda pair: -pair[1])
    return {name: gain / float(gains.sum()) for name, gain in ranked if gain > 0}


def importance(model: ModelFolder) -> list[Html]:
    shown = list(gain_shares(model).items())[:_SHOWN]
    if not shown:
        return [note("The ranker's trees have no splits: there was too little data to learn from.")]
    rows = ([code(name), bar(share / shown[0][1]), f"{share:.1%}"] for name, share in shown)
    return [
        note(
            f"The {len(shown)} features that lower the ranker's training loss most, with "
            f"{sum(share for _, share in shown):.0%} of its gain. Correlated features share the credit."
        ),
        table(["feature", "", "share of gain"], rows, text_columns=2),
    ]
