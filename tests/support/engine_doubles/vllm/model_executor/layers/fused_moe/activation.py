from types import SimpleNamespace

MoEActivation = SimpleNamespace(from_str=str)
