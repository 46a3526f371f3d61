"""A Driver that runs Triton kernels in Triton's interpreter, from the same packed arguments as a GPU gets."""

import ctypes
import json
import os
import re
import struct
from dataclasses import asdict, replace
from importlib import import_module

import numpy as np

from tilepick.devices.presets import PRESETS
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.toolchains.binary import Binary
from tilepick.kernels.toolchains.triton import TritonRecipe

# Few units, so that persistent kernels loop; a tiny cache, so that evicting is quick.
DEVICE = replace(PRESETS["h100"], compute_units=1, threads_per_cu=256, cache_bytes=1024)


def enter_interpreter(home):
    os.environ.update(TRITON_INTERPRET="1", TILEPICK_HOME=home)
    from triton.runtime import interpreter

    # Arguments already are host memory, so nothing needs copying.
    interpreter.GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    mend_for_new_numpy()
    interpreter.InterpreterBuilder.create_fma = _rounded_once
    TritonRecipe.compile = _describe


def mend_for_new_numpy():
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_for_new_numpy(tensor, *scope):  # Triton 3.5 has no scope
        patch_tensor(tensor, *scope)
        set_attr = scope[0].set_attr if scope else setattr
        set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor_for_new_numpy


def _rounded_once(builder, x, y, z):
    """The interpreter's own FMA rounds the product too, which a GPU's does not."""
    return type(z)((x.data.astype(np.float64) * y.data + z.data).astype(z.data.dtype), z.dtype.scalar)


def _describe(recipe, device):
    blocks = [json.loads(kind[kind.index("[") : -1]) for kind in recipe.signature.values() if "[" in kind]
    maps = [{"elem_size": 2, "swizzle": 3, "block_size": block} for block in blocks]
    # The interpreter has no stream, and none of the instructions that wait on one.
    constants = {name: False if name == "OVERLAP" else value for name, value in recipe.constants.items()}
    image = json.dumps(asdict(replace(recipe, constants=constants))).encode()
    overlaps = recipe.options.get("launch_pdl", False)
    return Binary(image, recipe.function, recipe.parameters(), 128, tensor_maps=maps, overlaps=overlaps)


class InterpreterDriver(HostDriver):
    def __init__(self):
        super().__init__()
        self.device = DEVICE

    def load(self, binary):
        return TritonRecipe(**json.loads(binary.image))

    def launch(self, call):
        recipe = call.function
        codes = recipe.parameters()
        table = (ctypes.c_uint64 * len(codes)).from_address(call.arguments)
        values = iter(
            struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))[0]
            for code, address in zip(codes, table, strict=True)
        )
        arguments = {
            name: _argument(kind, values, recipe.multiples.get(name))
            for name, kind in recipe.signature.items()
        }
        getattr(import_module(recipe.module), recipe.function)[(call.blocks,)](
            **arguments, **recipe.constants
        )

    def replay(self, graph):
        for call in graph:
            self.launch(call)

    def tensor_map(self, tensor, tiling):
        assert tensor.address % 16 == 0
        return struct.pack("Q", tensor.address)


def _argument(kind, values, multiple):
    from triton.runtime.interpreter import interpreter_semantic

    if descriptor := re.fullmatch(r"tensordesc<(\w+)\[(.*)\]>", kind):
        import triton.language as tl

        block = [tl.constexpr(int(side)) for side in descriptor[2].split(",")]
        base = _scalar(f"*{descriptor[1]}", struct.unpack_from("Q", next(values))[0])
        shape = [_scalar("i32", next(values)) for _ in block]
        strides = [_scalar("i64", next(values)) for _ in block]
        return interpreter_semantic.make_tensor_descriptor(
            base, shape, [*strides[:-1], tl.constexpr(1)], block
        )
    value = next(values)
    promised = multiple or (16 if kind.startswith("*") else 1)
    assert promised == 1 or value % promised == 0, "the compiler was promised an alignment that does not hold"
    return _scalar(kind, value)


def _scalar(kind, value):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    storage = {"i32": np.int32, "i64": np.int64, "fp32": np.float32}.get(kind, np.uint64)
    triton_type = tl.str_to_ty(kind, None)
    return tl.tensor(TensorHandle(np.array([value], storage), triton_type), triton_type)


def measure(problem, kernels):
    """The whole harness, interpreted: reference, poison, comparison and timing."""
    from tilepick.kernels.backends.triton import TritonTools
    from tilepick.kernels.harness.driver_runner import DriverRunner
    from tilepick.kernels.harness.launcher_lookup import launcher_for
    from tilepick.kernels.runner import Timing
    from tilepick.ops.lookup import get_op

    op = get_op(problem.op)
    runner = DriverRunner(op, launcher_for(op, "triton"), InterpreterDriver(), TritonTools, "interpreter")
    runner.build(kernels, jobs=1)
    return runner.measure(problem, kernels, Timing(warmup=0, repeat=1))
