from types import SimpleNamespace

Fp8Config = SimpleNamespace


class Fp8MoEMethod:
    def __init__(self, scheme, layer):
        name = "FLASHINFER_CUTLASS" if scheme.activation_scheme == "static" else "TRITON"
        self.fp8_backend = SimpleNamespace(name=name)
