"""How the tuner speaks inside a user's program: once for each cause, and never by raising."""

import sys
import warnings

from tilepick.errors import TilepickWarning

_said: set[str] = set()


class NeedsTritonError(Exception):
    """A call cannot be tried on copies, so it may be launched only when and as Triton would."""


def warn_once(cause: str, message: str) -> None:
    if cause not in _said:
        _said.add(cause)
        try:
            warnings.warn(message, TilepickWarning, stacklevel=2)
        except TilepickWarning:  # the program turns warnings into errors
            print(f"tilepick: {message}", file=sys.stderr)
