"""A driver under which Triton compiles for a real GPU, and each launch is noted and does nothing."""

from types import SimpleNamespace

import triton
import triton.testing
from triton.backends.compiler import GPUTarget

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}


class PretendDriver:
    def __init__(self, target):
        self.target, self.launches = TARGETS[target], []
        self.utils = SimpleNamespace(
            load_binary=lambda *_: (1, 1, 32, 0, 1024),
            unload_module=lambda *_: None,
            get_device_properties=lambda _: {"max_shared_mem": 1 << 16},
        )

    def launcher_cls(self, source, metadata):
        return lambda *arguments: self.launches.append((metadata.num_warps, arguments))

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return list(TARGETS.values()).index(self.target)

    def get_current_stream(self, device):
        return 0

    def get_benchmarker(self):
        return triton.testing.do_bench
