"""A script that asks the first HIP library that loads, of those named, for its GPUs.

It imports nothing of tilepick's, since numpy would bring a C++ library that may be older than ROCm's own.
"""

import ctypes
import json
import sys
from contextlib import suppress


def probe(libraries: list[str]) -> tuple[int, list[str]]:
    """Return hIP's status and each GPU's PCI address.

    With no library, there is neither an error nor a GPU.
    """
    for library in libraries:
        with suppress(OSError):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            break
    # Symbols are looked up as an executable's would be, so a preloaded library comes first.
    hip, count, address = ctypes.CDLL(None), ctypes.c_int(), ctypes.create_string_buffer(64)
    if not hasattr(hip, "hipGetDeviceCount"):
        return 0, []
    if status := hip.hipGetDeviceCount(ctypes.byref(count)):
        return status, []
    addresses = []
    for ordinal in range(count.value):
        hip.hipDeviceGetPCIBusId(address, len(address), ordinal)
        addresses.append(address.value.decode().lower().partition(".")[0])
    return 0, addresses


if __name__ == "__main__":
    print(json.dumps(probe(sys.argv[1:])))
