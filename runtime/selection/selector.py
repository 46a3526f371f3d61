"""Chooses among one variant's kernels: pins first, then measured winners, then a ranking."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from tilepick.devices.description import Device
from tilepick.errors import NoKernelError
from tilepick.formula import checked, compiled
from tilepick.kernel import Kernel, Pick, Traits
from tilepick.locks import cached_property
from tilepick.ops.op import Op
from tilepick.ops.problem import LARGEST_SIZE, Sizes, Variant
from tilepick.selection import core
from tilepick.selection.catalog import Catalog, catalog_of
from tilepick.selection.costs import Costs, on_device
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.tree import Tree
from tilepick.selection.twins import borrowed, lendable, with_sizes

_MOST_PICKS = 1 << 13
# From sizes to one kernel as a pick, or to None where it is denied or cannot run.
Offer = Callable[..., Pick | None]


class Selector:
    """A selector picks among one variant's kernels.

    Threads may share one: what it fills in lazily is the same whoever gets there first.
    """

    source: str
    # Functions from sizes to kernels' indices, likeliest winner first. Between them they list every kernel.
    _rankings: tuple[Callable[..., Iterable[int]], ...]
    # The same, less any kernel that can run a problem only if an earlier one can.
    _short_rankings: tuple[Callable[..., Iterable[int]], ...]
    device: Device  # the one that the ranking was made for
    is_outdated = False  # whether the kernels' code has changed since the winners were measured

    def __init__(self, op: Op, variant: Variant, catalog: Catalog, overrides: Overrides) -> None:
        self.op, self.variant, self.catalog = op, variant, catalog
        self.names = catalog.names
        plain = op.overridden_by(variant)
        denied = overrides.denied | {op.twin_name(name, plain, variant) for name in overrides.denied}
        self.denied = {index for index, name in enumerate(self.names) if name in denied}
        self.pinned = {
            problem.sizes: op.twin_name(name, pinned_in, variant)
            for pinned_in in (plain, variant)
            for problem, name in overrides.pinned.items()
            if problem.op == op.name and problem.variant == pinned_in
        }
        self.measured: dict[Sizes, Sequence[int]] = {}
        self.picks: dict[Sizes, Pick] = {}  # recent answers
        self._offers: list[Offer | None] = [None] * len(self.names)
        # A short cut to what `_search` would find when its very first choice can run the problem.
        self._favourite: Offer = lambda *sizes: None

    def trained_range(self) -> str:
        """Return an expression in the sizes that is true where the ranking has seen the like."""
        raise NotImplementedError

    def kernel(self, index: int) -> Kernel:
        return self.catalog.kernel(index)

    def deny_larger_than(self, shared_bytes: int) -> None:
        """Rule out the kernels that need more shared memory. Call this before the first pick."""
        needs = self.catalog.traits.get("shared_bytes", ())
        self.denied |= {i for i, need in enumerate(needs) if isinstance(need, int) and need > shared_bytes}

    def pick(self, sizes: Sizes) -> Pick:
        """Return the pick, and leave it in `picks`. `sizes` must be plain ints within the limits."""
        picks = self.picks
        if len(picks) >= _MOST_PICKS:
            picks.clear()
        usual = sizes not in self.measured and not self.pinned and self._favourite(*sizes)
        pick = picks[sizes] = usual or self._search(sizes)
        return pick

    @cached_property
    def answer(self) -> Offer:
        """Return a function from sizes to their pick, or to None unless all are plain ints in range."""
        return self.plain_answer

    @cached_property
    def plain_answer(self) -> Offer:
        """Return `answer` in plain Python, which asks `pick` about every problem that is not a recent one."""
        names = self.op.problem.size_fields
        whole = " is ".join(f"_type({name})" for name in names)
        sound = " and ".join(f"0 < {name} <= {LARGEST_SIZE}" for name in names)
        return compiled(
            f"(_recent(_sizes := ({', '.join(names)},)) or (_self.pick(_sizes) if {sound} else None))"
            f" if {whole} is _int else None",
            names,
            {"_type": type, "_int": int, "_recent": self.picks.get, "_self": self},
        )

    def _search(self, sizes: Sizes) -> Pick:
        if sizes in self.pinned:
            pick = self._offer(self.pinned_index(sizes))(*sizes)
            assert pick
            return replace(pick, source="pinned")
        for index in self.measured.get(sizes, ()):
            if pick := self._offer(index)(*sizes):
                source = "measured" if self.source == "model" and not self.is_outdated else self.source
                return replace(pick, source=source, extrapolated=False)
        for ranking in self._short_rankings:
            for index in ranking(*sizes):
                if pick := self._offer(index)(*sizes):
                    return pick
        raise NoKernelError(self._why_none(sizes))

    def candidates(self, sizes: Sizes) -> Iterator[int]:
        """Return the kernels that `pick` would choose if each earlier one were denied."""
        ranked = dict.fromkeys(
            chain(self.measured.get(sizes, ()), *(ranking(*sizes) for ranking in self._rankings))
        )
        return (index for index in ranked if self.allows(index, sizes))

    def pinned_index(self, sizes: Sizes) -> int:
        name, problem = self.pinned[sizes], self.op.make(sizes, self.variant)
        if name not in self.names:
            raise NoKernelError(f"{name} is pinned for {problem} but is not in the pool; pin another kernel")
        index = self.names.index(name)
        if why := "it is denied too" if index in self.denied else self.kernel(index).refusal(problem):
            raise NoKernelError(f"{name} is pinned for {problem} but cannot run it: {why}")
        return index

    def allows(self, index: int, sizes: Sizes) -> bool:
        return self._offer(index)(*sizes) is not None

    def _offer(self, index: int) -> Offer:
        if offer := self._offers[index]:
            return offer
        kernel, names = self.kernel(index), self.op.problem.size_fields
        tests = [f"({checked(rule.test, names)})" for rule in kernel.rules]
        allowed = " and ".join([str(index not in self.denied), *tests])
        scope = dict(zip(("_inside", "_outside"), self._picks_of(index), strict=True))
        source = f"(_inside if {self.trained_range()} else _outside) if {allowed} else None"
        offer = self._offers[index] = compiled(source, names, scope)
        return offer

    def _picks_of(self, index: int) -> tuple[Pick, Pick]:
        """Return a kernel as a pick inside the trained range, and as one outside it."""
        kernel = self.kernel(index)
        inside = Pick(
            kernel.name, kernel.traits, kernel.rules, self.source, config=Traits(self.op.config_of(kernel))
        )
        return inside, replace(inside, extrapolated=True)

    @cached_property
    def last_resort(self) -> list[int]:
        """Return the first kernel with each set of rules."""
        firsts: dict[int, int] = {}
        for index, rule_set in enumerate(self.catalog.rule_set):
            if index not in self.denied:
                firsts.setdefault(rule_set, index)
        return list(firsts.values())

    def _why_none(self, sizes: Sizes) -> str:
        problem = self.op.make(sizes, self.variant)
        allowed = len(self.names) - len(self.denied)
        denied = f", and {len(self.denied)} are denied" if self.denied else ""
        if not allowed:
            return f"no kernel can run {problem}: all {len(self.names)} are denied"
        # The closest kernel is the one that can run most of the problem's smaller relatives.
        smaller = [tuple(max(size >> shift, 1) for size in sizes) for shift in range(max(sizes).bit_length())]

        def reach(index: int) -> tuple[int, int]:
            return sum(self.allows(index, less) for less in smaller), -len(self.kernel(index).rules)

        closest = self.kernel(max(self.last_resort, key=reach))
        return (
            f"none of {allowed} kernels can run {problem}{denied}; "
            f"the closest is {closest.name}, but {closest.refusal(problem)}"
        )


class TreeSelector(Selector):
    """A model's distilled form: a decision tree over formulas, with a short list of kernels in each leaf.

    It can serve another `device` of the model's architecture, and a variant that has a `twin` in the model.
    """

    def __init__(
        self,
        folder: ModelFolder,
        variant: Variant,
        source: str,
        overrides: Overrides,
        device: Device | None = None,
        twin: Variant | None = None,
    ) -> None:
        self.folder, self.source, self.device, self.learned = folder, source, folder.device, twin or variant
        folder.require(self.learned)
        op, name, names = folder.op, folder.selector_files[self.learned], folder.op.problem.size_fields
        fields, count, p = folder.fields, len(folder.fields.stored.sizes), folder.op.symbolic(variant)
        with folder.reading(name):
            stored = json.loads(folder.read(name))
            catalog, missing = Catalog(**stored["kernels"]), set[int]()
            if twin:
                catalog, missing = borrowed(op, catalog, twin, variant, lendable(folder, twin, variant))
            if op.declaration.rules != fields.stored.rules:
                catalog = _under_rules(op, catalog)
            super().__init__(op, variant, catalog, overrides)
            self.denied |= missing | _left_the_file(folder, variant, catalog)
            served = (
                device if device and device.arch == self.device.arch and "costs" in stored else self.device
            )
            # A layer with a bias is measured as a plain product, unless its epilogue is stated.
            if served.same_chip(self.device) and twin in (None, op.overridden_by(variant)):
                self.measured = {fields.sizes(row): row[count:] for row in stored["measured"]}
            self.by_mean_efficiency: list[int] = stored["by_mean_efficiency"]
            changed = op.as_twin(p, twin) if twin else {}
            formulas = [with_sizes(on_device(text, served), changed) for text in stored["formulas"]]
            costs = Costs(stored["costs"], self.device, served, op.dtype(p)) if "costs" in stored else None
            self.tree = Tree(names, formulas, stored["parts"], costs)
            limits = zip(fields.sizes(stored["lowest"]), names, fields.sizes(stored["highest"]), strict=True)
            tests = [
                test
                for low, size, high in limits
                for test in (f"{size} >= {int(low)}", f"{size} <= {int(high)}")
            ]
            tests.append(f"{op.flops(p)} <= {int(stored['most_flops'])}")
            self._range = [test for test in tests if not test.endswith(">= 1")]
            self._reach = checked(formulas[costs.reach], names) if costs else "1"
        # Kernels are stored best first, so their own order is the ranking of last resort.
        self._rankings = self.tree.ranking, lambda *sizes: range(len(self.names))
        self._short_rankings = self.tree.ranking, lambda *sizes: self.last_resort
        inside = " * ".join(f"({test})" for test in self._range)
        self._core = core.extension and core.Core(
            self.tree, len(self.names), self._offer_as_formula, inside, self._reach
        )
        if self._core:
            self._favourite = self._core.favourite
        else:
            # Written out, since calls with named arguments are much quicker than those with *sizes.
            given = ", ".join(names)
            self._favourite = compiled(
                f"(_pick := (_offers[(_index := _best({given}))] or _offer(_index))({given}))"
                f" and (not _pick.extrapolated or {self._reach}) and _pick",
                names,
                {"_best": self.tree.best, "_offers": self._offers, "_offer": self._offer},
            )

    def trained_range(self) -> str:
        return " and ".join(self._range)

    @cached_property
    def answer(self) -> Offer:
        special = chain(self.measured, self.pinned)
        return self._core.answering(self.plain_answer, special) if self._core else self.plain_answer

    def _offer_as_formula(self, index: int) -> tuple[str, Pick, Pick]:
        allowed = " * ".join(f"({rule.test})" for rule in self.kernel(index).rules) or "1"
        return "0" if index in self.denied else allowed, *self._picks_of(index)


def _under_rules(op: Op, catalog: Catalog) -> Catalog:
    """Add the rules that the op has now to those that its model was trained with."""
    kernels = map(catalog.kernel, range(len(catalog.names)))
    return catalog_of([replace(k, rules=k.rules + op.rules_for(op.config_of(k))) for k in kernels])


def _left_the_file(folder: ModelFolder, variant: Variant, catalog: Catalog) -> set[int]:
    """Return the measured configurations that the op's file no longer lists, if the caller has that file."""
    if not (folder.op.runner and folder.manifest.get("provenance", {}).get("driver")):
        return set()
    listed = {kernel.name for kernel in folder.op.pool(folder.device, variant)}
    return {index for index, name in enumerate(catalog.names) if name not in listed}
