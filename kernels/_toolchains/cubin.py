"""Reads what an NVIDIA binary uses, with the tools that Triton carries."""

import re
import subprocess
import tempfile


def cubin_resources(image: bytes) -> dict[str, int]:
    """Registers a thread, and spills in 32-bit words."""
    usage = _cuobjdump(image, "--dump-resource-usage")
    found = {name: int(value) for name, value in re.findall(r"\b([A-Z]+):(\d+)", usage)}
    return {"registers": found["REG"], "spills": (found["STACK"] + found["LOCAL"]) // 4}


def _cuobjdump(image: bytes, option: str) -> str:
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
