"""What every LightGBM fit shares."""

from typing import Any


def lightgbm_parameters(seed: int, **parameters: Any) -> dict[str, Any]:
    """Return parameters with which the same data and seed give the same trees on any number of cores."""
    return {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1} | parameters
