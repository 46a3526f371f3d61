from types import SimpleNamespace


def select_unquantized_moe_backend(config):
    return SimpleNamespace(name="FLASHINFER_CUTEDSL"), None
