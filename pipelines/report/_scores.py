"""Finds scores that are fair to show, without training."""

from typing import Any

import numpy as np

from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.pipelines.evaluate import evaluate_stored, unseen_mask
from tilepick.pipelines.train import Say
from tilepick.selection.model_folder import MANIFEST, ModelFolder


def unseen_scores(model: ModelFolder, data: Dataset, say: Say) -> dict[str, Any] | None:
    """Return scores on unseen problems, since a model recites the winners of those that it has seen."""
    if (unseen_mask(model, data) & ~np.isnan(data.best_us)).any():
        return evaluate_stored(model, data, with_ck_recipe=False, say=say).to_json()
    if not model.device.same_chip(data.device):
        raise InputError(
            f"the model's scores are for {model.device}, and the data from {data.device} has no problem "
            "that is new to it; train a model on this data, or measure other shapes"
        )
    if not (stored := model.manifest.get("scores")):
        return None
    # The manifest's checksum does not cover its scores.
    with model.reading(MANIFEST):
        scores = {name: stored[name] for name in ("basis", "methods", "slices", "time_error", "worst")}
        scores |= {"agreement": stored["agreement"]} if "agreement" in stored else {}
    return scores | {"basis": f"{scores['basis']}, when the model was trained"}
