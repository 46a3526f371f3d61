"""Learns which of a kernel's configurations is fastest at which sizes, from the races that it is told of.

It needs numpy alone, and knows nothing of Triton.
"""

from tilepick.integrations.tuner.learning.history import Point
from tilepick.integrations.tuner.learning.learner import Learner, Prediction

__all__ = ["Learner", "Point", "Prediction"]
