from types import SimpleNamespace

import torch

current_platform = SimpleNamespace(fp8_dtype=lambda: torch.float8_e4m3fn, is_rocm=lambda: False)
