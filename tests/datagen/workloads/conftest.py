import json

import pytest


@pytest.fixture
def written(tmp_path):
    """Writes text, or a dict as JSON, under a name that says nothing of its format."""

    def write(content, encoding="utf-8", name="workload"):
        text = json.dumps(content) if isinstance(content, dict) else content
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
