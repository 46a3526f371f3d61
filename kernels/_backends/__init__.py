"""One module a backend. Each exposes `open_family(op)`, and `open_driver()` if it runs through a Driver."""

from importlib import import_module

from tilepick._errors import unknown
from tilepick._host import host_gpu
from tilepick._op import Op
from tilepick._plugins import module_names
from tilepick.kernels._drivers import Driver
from tilepick.kernels._family import Family


def default_backend() -> str:
    return "triton" if host_gpu() else "cpu"


def open_family(op: Op, backend: str | None = None) -> Family:
    """The kernels of a backend on this machine's device: by default, the GPU's if there is one."""
    name = backend or default_backend()
    if name not in module_names(__name__):
        raise unknown("backend", name, module_names(__name__))
    return import_module(f"{__name__}.{name}").open_family(op)


def open_driver(backend: str) -> Driver:
    return import_module(f"{__name__}.{backend}").open_driver()
