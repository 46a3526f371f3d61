"""From measurements to a model."""

from tilepick._errors import InputError
from tilepick._problem import Variant
from tilepick.models._dataset import Dataset
from tilepick.models._distill import distil
from tilepick.models._fit import Settings, fit
from tilepick.models._predictor import Predictor
from tilepick.models._save import Model
from tilepick.models._validity import screened


def trusted_parts(data: Dataset) -> dict[Variant, Dataset]:
    """Each variant's data, with only the kernels that a model may name."""
    parts = {variant: screened(part) for variant, part in data.by_variant()}
    if not any(parts.values()):
        raise InputError("no kernel in the data is free of wrong results and crashes; see the status column")
    return {variant: part for variant, part in parts.items() if len(part)}


def train(data: Dataset, settings: Settings, start: Predictor | None = None) -> Model:
    parts = trusted_parts(data)
    predictor = fit(parts, settings, start)
    return Model(predictor, {variant: distil(predictor, parts, variant, settings.seed) for variant in parts})
