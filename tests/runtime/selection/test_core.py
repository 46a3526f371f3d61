"""The compiled core picks what Python picks."""

import random
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from tilepick import Gemm, NoKernelError, Pick
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.devices.presets import PRESETS
from tilepick.ops.estimate import estimated_us
from tilepick.ops.lookup import get_op
from tilepick.selection import core
from tilepick.selection.analytical import AnalyticalSelector
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector
from tilepick.selection.tree import Tree


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    built, source = tmp_path_factory.mktemp("core") / "_core.so", Path(core.__file__).with_name("_core.c")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", *flags, source, "-o", built], check=True)
    spec = spec_from_file_location("_core", built)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def pick(selector, sizes):
    try:
        return selector.answer(*sizes)
    except NoKernelError:
        return None


@pytest.mark.parametrize(("op", "device"), [("gemm", "h100"), ("gemm", "h100-pcie"), ("fmha", "h100")])
def test_it_agrees_with_python_from_several_threads(extension, monkeypatch, op, device):
    folder, rng, selectors = ModelFolder(SHIPPED / f"h100-{op}"), random.Random(0), []
    variant = folder.op.default_variant
    overrides = Overrides(denied=frozenset(TreeSelector(folder, variant, "model", Overrides()).names[:2]))
    for chosen in (extension, None):
        monkeypatch.setattr(core, "extension", chosen)
        selectors.append(TreeSelector(folder, variant, "model", overrides, PRESETS[device]))
    fixed = [name not in folder.op.free_fields for name in folder.op.problem.size_fields]
    problems = [
        tuple(
            size if kept else rng.choice([1, 8, 8]) * int(size * 2 ** rng.uniform(-5, 2) + 1)
            for size, kept in zip(sizes, fixed, strict=True)
        )
        for sizes in rng.choices(list(TreeSelector(folder, variant, "model", overrides).measured), k=1500)
    ]
    problems += [*selectors[0].measured][:50] + problems[-300:]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda sizes: pick(selectors[0], sizes), problems))
    assert found == [pick(selectors[1], sizes) for sizes in problems]
    assert sum(selectors[0]._favourite(*sizes) is not None for sizes in problems) > len(problems) / 2


@pytest.mark.parametrize("name", ["gemm", "fmha"])
@pytest.mark.parametrize("device", ["h100", "a100", "mi300x", "b200"])
def test_its_estimates_are_pythons(extension, monkeypatch, name, device):
    monkeypatch.setattr(core, "extension", extension)
    op, card = get_op(name), PRESETS[device]
    variants = {"gemm": [op.default_variant], "fmha": [op.default_variant, ("bf16", "top_left", "bhsd")]}
    for variant in variants[name]:
        selector, pool = AnalyticalSelector(op, card, variant, Overrides()), op.pool(card, variant)
        for problem in problems_in("wide:8", [ShapeRequest(op, variant, card, 0)]):
            expected = [estimated_us(op, card, problem, kernel) for kernel in pool]
            assert selector._core_estimates(*problem.sizes) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("compiled", [True, False])
def test_an_answer_heeds_pins_and_is_none_for_what_is_no_size(extension, monkeypatch, compiled):
    monkeypatch.setattr(core, "extension", extension if compiled else None)
    folder = ModelFolder(SHIPPED / "h100-gemm")
    free = TreeSelector(folder, folder.op.default_variant, "model", Overrides())
    other = free.names[list(free.candidates((1, 72, 80, 1)))[-1]]
    selector = TreeSelector(folder, free.variant, "model", Overrides(pinned={Gemm(1, 72, 80): other}))
    assert [selector.answer(1, 72, 80, 1).name for _ in range(2)] == [other, other]
    assert selector.answer(2, 72, 80, 1) == free.pick((2, 72, 80, 1))
    for bad in (0, -1, True, 1.0, "1", None, 2**48 + 1, 2**64 + 1):
        assert selector.answer(bad, 72, 80, 1) is None


@pytest.mark.parametrize(
    ("rule", "sizes", "answers"),
    [
        ("(a * b) % 3 == 0", (6, 5), True),
        ("(a * b) % 3 == 0", (7, 5), False),
        ("(a * b) % 2 == 0", (2**40 + 1, 2**40 + 1), False),
        ("a // (b - 5) >= 0", (6, 5), False),
        ("(a - b) // 2 + (a - b) % 4 + min(a, b) / max(a, b) == 0.25", (1, 4), False),
        ("(a - b) // 2 + (a - b) % 4 + min(a, b) / max(a, b) + 1 == 0.25", (1, 4), True),
    ],
)
def test_it_answers_only_where_doubles_are_exact(extension, monkeypatch, rule, sizes, answers):
    monkeypatch.setattr(core, "extension", extension)
    favourite = core.Core(
        Tree(("a", "b"), [], ["[[0]]"]), 1, lambda _: (rule, Pick("k"), Pick("k"))
    ).favourite
    assert (favourite(*sizes) is not None) == answers


@pytest.mark.parametrize("part", ["[[7]]", "[3,1,[[0]],[[0]]]", "5"])
def test_an_index_out_of_range_is_an_error_and_not_a_crash(extension, monkeypatch, part):
    monkeypatch.setattr(core, "extension", extension)
    with pytest.raises(IndexError):
        core.Core(Tree(("a",), ["a"], [part]), 1, lambda _: ("1", Pick("k"), Pick("k"))).favourite(1)
