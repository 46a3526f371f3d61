"""What the regular expressions that read kernels' names share."""

import re
from typing import Any

SIZE = r"[1-9][0-9]{0,5}"


def match_traits(match: re.Match[str]) -> dict[str, Any]:
    """Return the named groups that matched: digits as an int, a group that starts with "_" as True, else
    text.
    """
    found = {name: text for name, text in match.groupdict().items() if text is not None}
    return {
        name: int(text) if text.isdigit() else text.startswith("_") or text for name, text in found.items()
    }
