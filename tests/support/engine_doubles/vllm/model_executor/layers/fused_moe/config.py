from dataclasses import dataclass
from types import SimpleNamespace

FusedMoEConfig, get_routing_method_type = SimpleNamespace, dict


@dataclass
class FusedMoEParallelConfig:
    tp_size: int

    @classmethod
    def make_no_parallel(cls):
        return cls(1)
