"""Draws and rounds sizes for the samplers."""

import math
import random


def log_uniform(rng: random.Random, low: int, high: int) -> int:
    return min(high, int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))))


def rounded(size: int, step: int) -> int:
    """Return the nearest positive multiple of `step`."""
    return max(1, round(size / step)) * step


def nearest_power_of_two(size: int) -> int:
    return 2 ** round(math.log2(size))
