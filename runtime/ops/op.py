"""An op: all that the sweep, the store, the trainer and the selector know about an operation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES
from tilepick.errors import InputError
from tilepick.formula import Formula, Number, larger
from tilepick.kernel import Kernel, Rule
from tilepick.ops.declaration import Declaration, variant_value
from tilepick.ops.expression import evaluate
from tilepick.ops.problem import Problem, Variant
from tilepick.ops.source import KernelSource
from tilepick.plugins import loaded

# A problem, or an object with its fields in which each size is a numpy array or a Formula.
ProblemLike = Any
TraitValues = Mapping[str, Number]
# The test of a rule that a kernel's settings fail whatever the problem.
NEVER = "0 > 1"
TWIN_DTYPES = {"bf16": "fp16", "fp16": "bf16", "bf8": "fp8", "fp8": "bf8", "fp8_row": "fp8"}


class Work(NamedTuple):
    """Work says how a kernel cuts a problem into equal blocks, padding included."""

    blocks: Number
    steps: Number  # main-loop iterations of one block
    step_flops: Number
    step_bytes: Number  # what one step loads
    store_bytes: Number  # what one block writes, partial results included


class Op:
    """An op is an operation whose fastest kernel depends on the problem. It needs a name and sizes.

    `sizes` names its whole numbers and `variants` its other fields, such as a dtype; or `sizes` is a Problem
    class that has both. `defaults` has values for fields that may be left out. `config` names a kernel's
    settings. Problems that agree on the sizes in `group` are held out together when a model is scored.

    `flops`, `bytes_moved` and `blocks` make its models better, and `rules` say where a kernel is valid. They
    are expressions in the fields and `item_bytes`; the last two may read settings, and rules no variant.

    To be measured it needs `sources` and an `oracle`, and to do without --shapes, `shape_sets`. Each may be
    given by its place, as "module:name", to be imported when it is needed. Folders never keep these three.

    >>> norm = Op("norm", ["rows", "width"], config=["BLOCK"], rules=["BLOCK >= width"])
    >>> norm.kernel({"BLOCK": 512}).supports(norm.problem(rows=8, width=768))
    False

    Methods that take `p` use operators only, so that they work on numbers, arrays and formulas alike.
    """

    # Variant fields for which a sweep measures several values, joined by commas, unless it is told which.
    swept: Mapping[str, str] = {}
    # For variant fields, values that behave like another, whose selector a model that lacks them may borrow.
    # A twin's own twin comes next.
    twins: Mapping[str, Mapping[str, str]] = {"dtype": TWIN_DTYPES}
    default_shapes = "wide"
    # Where the terms are, as "module:name", in which other people's tables state its problems.
    table_terms: str | None = None
    file: Path | None = None  # the file that declares it, if it was opened from one
    reopen: Callable[[], Op] | None = None  # how another process gets more of it than its declaration
    # Whether a command that is given no dtype takes the device's, where that has only one.
    dtype_follows_device = False
    # How the names of the vendor library's kernels begin, if the torch backend can time one for this op.
    vendor_prefix: str | None = None
    # The place of the Runner of an op that builds and launches its own kernels, and so needs no backend.
    runner: str | None = None
    on_cpu = False  # whether it is measured on the CPU even where there is a GPU

    def __init__(
        self,
        name: str,
        sizes: Sequence[str] | type[Problem],
        *,
        variants: Sequence[str] = (),
        defaults: Mapping[str, object] | None = None,
        config: Sequence[str] = (),
        group: Sequence[str] = (),
        flops: str | None = None,
        bytes_moved: str | None = None,
        blocks: str | None = None,
        rules: Sequence[str] = (),
        sources: Sequence[KernelSource] | str = (),
        oracle: Any = None,
        shape_sets: Any = None,
    ) -> None:
        kind = sizes if isinstance(sizes, type) else None
        fields = (
            (kind.size_fields, kind.variant_fields, kind.defaults) if kind else (sizes, variants, defaults)
        )
        stated: Any = (*fields[:2], fields[2] or {}, config, group, flops, bytes_moved, blocks, rules)
        self.name, self.declaration = name, Declaration(name, *stated)
        self.problem = kind or self.declaration.problem_class()
        # A declared op is known only by its fields and hints. Others describe their work in code.
        self.is_declared = type(self).work is Op.work
        self._sources, self._oracle, self._shape_sets = sources, oracle, shape_sets
        names = self.problem.size_fields
        # An empty string stands for a field that has no default.
        self.default_variant: Variant = tuple(
            self.problem.defaults.get(field, "") for field in self.problem.variant_fields
        )
        self.group_fields = self.declaration.group or names
        # Sizes by which scores are sliced.
        self.slice_fields = names[:3]
        # Sizes that an exported C function takes as arguments.
        self.export_fields = names
        # Sizes whose neighbouring values are real problems too, so that they may be varied freely.
        self.free_fields = names
        # The traits that `work` reads, each with the value assumed for a kernel that does not state it.
        self.assumed_traits: Mapping[str, int] = dict.fromkeys(self.declaration.config, 1)

    def __eq__(self, other: object) -> bool:
        """Compare by name, since an op stays the same op when it gains a field or a hint."""
        return isinstance(other, Op) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Let another process open the op for itself, since its functions may not pickle."""
        return (self.reopen, ()) if self.reopen else (declared_op, (self.declaration,))

    @property
    def sources(self) -> Sequence[KernelSource]:
        return loaded(self._sources)

    @property
    def oracle(self) -> Any:
        return loaded(self._oracle)

    @property
    def shape_sets(self) -> Mapping[str, Any]:
        return loaded(self._shape_sets) or {}

    @property
    def counts_flops(self) -> bool:
        """Say whether the op states its FLOPs.

        If not, `flops` is a placeholder, and no rate should be shown.
        """
        return bool(self.declaration.flops) or type(self).flops is not Op.flops

    def dtype(self, p: ProblemLike) -> str:
        """Return the dtype that decides the peak rate and the size of an element."""
        return getattr(p, "dtype", "fp32")

    def item_bytes(self, p: ProblemLike) -> Number:
        return ITEM_BYTES.get(self.dtype(p), 4)

    def flops(self, p: ProblemLike) -> Number:
        return self._hint(self.declaration.flops, p, {})

    def volume(self, p: ProblemLike) -> Number:
        """Return a problem's FLOPs, or for want of those, the product of its sizes."""
        return self.flops(p) if self.counts_flops else prod(getattr(p, x) for x in self.problem.size_fields)

    def bytes_moved(self, p: ProblemLike) -> Number:
        """Return the bytes moved when each input is read once and the output is written once."""
        return self._hint(self.declaration.bytes_moved, p, {})

    def work(self, p: ProblemLike, traits: TraitValues) -> Work:
        blocks = self._hint(self.declaration.blocks, p, traits)
        return Work(blocks, 1, self.flops(p) / blocks, self.bytes_moved(p) / blocks, 0)

    def default_variant_on(self, device: Device | None) -> Variant:
        """Return the variant that a command takes for a device when it is given no field."""
        if self.dtype_follows_device and device and len(device.peak_tflops) == 1:
            (variant,) = variant_in_each_dtype(self, device).values()
            return variant
        return self.default_variant

    def is_vendors(self, kernel: Kernel) -> bool:
        """Say whether a kernel stands for the vendor's library. A model keeps only its name."""
        return self.vendor_prefix is not None and kernel.name.startswith(self.vendor_prefix)

    def cluster_blocks(self, kernel: Kernel) -> int:
        """Return how many of a kernel's blocks are launched together as a cluster."""
        return 1

    def twin_name(self, name: str, theirs: Variant, ours: Variant) -> str:
        """Return what a kernel of one variant is called in another."""
        for old, new in zip(theirs, ours, strict=True):
            name = name.replace(f"_{old}_", f"_{new}_")
        return name

    def overridden_by(self, variant: Variant) -> Variant:
        """Return a variant whose pins and denials also hold for this one."""
        return variant

    def as_twin(self, p: ProblemLike, twin: Variant) -> dict[str, Number]:
        """Return the sizes to change so that a problem is the same work in a twin variant."""
        return {}

    def twin_rules(self, kernel: Kernel, variant: Variant, twin: Variant) -> tuple[Rule, ...]:
        """Return rules that keep a kernel from problems on which what it did in a twin would mislead."""
        return ()

    def shape_features(self, p: ProblemLike) -> dict[str, Number]:
        """Return what is worth knowing about a problem, beyond its sizes, FLOPs and bytes."""
        return {}

    def tile_features(self, p: ProblemLike, traits: TraitValues) -> dict[str, Number]:
        """Return what is worth knowing about a kernel on a problem, beyond its `work`."""
        return {}

    def pool(self, device: Device, variant: Variant) -> list[Kernel]:
        """Return the op's own kernels for a device; empty when the device cannot run the variant."""
        variant = self.whole(variant)
        return [k for source in self.sources if source.suits(device) for k in source.pool(device, variant)]

    def source_of(self, family: object) -> KernelSource | None:
        return next((source for source in self.sources if source.family == family), None)

    def kernel(self, config: Mapping[str, Any], name: str | None = None) -> Kernel:
        """Return the kernel with these settings, under the op's rules.

        By default the settings are its name.
        """
        name = name or ",".join(f"{setting}={value}" for setting, value in config.items())
        return Kernel(name, config, self.rules_for(config))

    def rules_for(self, config: Mapping[str, Any]) -> tuple[Rule, ...]:
        """Return the declared rules with these settings filled in, less those that then always hold."""
        values = {**config, **{name: Formula(name) for name in self.problem.size_fields}}
        rules = []
        for text in self.declaration.rules:
            try:
                test = evaluate(text, values)
            except (KeyError, TypeError, ArithmeticError) as error:
                raise InputError(
                    f"op {self.name}, rules: {text!r} fails on {dict(config)} ({error!r}); mend the rule"
                ) from None
            if isinstance(test, Formula):
                rules.append(Rule(str(test), f"the op requires {text}"))
            elif not test:
                rules.append(Rule(NEVER, f"the op requires {text}"))
        return tuple(rules)

    def config_of(self, kernel: Kernel) -> Mapping[str, Any]:
        """Return a kernel's settings: all its traits, if the op does not say which they are."""
        if not (names := self.declaration.config):
            return kernel.traits
        # A model stores None as it stores a missing trait, but the name tells them apart.
        stated = kernel.name.split(",")
        return {x: kernel.traits.get(x) for x in names if x in kernel.traits or f"{x}=None" in stated}

    def whole(self, variant: Variant) -> Variant:
        """Complete a variant with the defaults of any last fields that it leaves out."""
        return (*variant, *self.default_variant[len(variant) :])

    def make(self, sizes: Iterable[Any], variant: Variant) -> Problem:
        return self.problem(**vars(self.view(sizes, variant)))

    def view(self, sizes: Iterable[Number], variant: Variant) -> ProblemLike:
        """Return an unchecked stand-in for a problem, in which each size may be an array or a Formula."""
        variant = self.whole(variant)
        fields = self.problem.size_fields + self.problem.variant_fields
        return SimpleNamespace(**dict(zip(fields, (*sizes, *variant), strict=True)))

    def symbolic(self, variant: Variant) -> ProblemLike:
        return self.view(map(Formula, self.problem.size_fields), variant)

    def _hint(self, text: str | None, p: ProblemLike, traits: TraitValues) -> Number:
        """Evaluate a hint, to at least 1 even if there is none.

        A constant takes the form of a size, which may be an array.
        """
        fields = vars(p) | {name: variant_value(getattr(p, name)) for name in self.problem.variant_fields}
        values = {**traits, **fields, "item_bytes": self.item_bytes(p)}
        try:
            value = larger(evaluate(text, values), 1) if text else 1
        except (TypeError, ArithmeticError) as error:
            raise InputError(f"op {self.name}: the hint {text!r} fails ({error}); mend it") from None
        size = getattr(p, self.problem.size_fields[0])
        return value + 0 * size if isinstance(value, int | float) else value


def declared_op(declaration: Declaration) -> Op:
    """Return the op that a declaration describes, which has no means of being measured."""
    return Op(**vars(declaration))


def variant_in_each_dtype(op: Op, device: Device) -> dict[str, Variant]:
    """Return the op's default variant in each dtype of the device; none, for an op that has no dtype."""
    defaults = dict(zip(op.problem.variant_fields, op.default_variant, strict=True))
    dtypes = device.peak_tflops if "dtype" in defaults else ()
    return {dtype: tuple((defaults | {"dtype": dtype}).values()) for dtype in dtypes}


def own_dtypes(op: Op, device: Device) -> list[str]:
    """Return the dtypes in which the op has kernels of its own for the device."""
    return [dtype for dtype, variant in variant_in_each_dtype(op, device).items() if op.pool(device, variant)]
