"""What every op's problem has in common: whole-number sizes, and a variant that names the rest."""

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from tilepick.errors import InputError, ZeroSizeError

# Far beyond any memory, and exact in the doubles that an exported C header computes with.
LARGEST_SIZE = 2**48

Sizes = tuple[int, ...]
Variant = tuple[str, ...]


class Problem:
    """Each op's problem is a frozen dataclass with this base. Its `int` fields are the sizes.

    Its `str` fields are the variant (for GEMM, the dtype, layout and epilogue). A variant has its own
    kernels, and sizes choose among them.
    """

    op: ClassVar[str]
    size_fields: ClassVar[tuple[str, ...]] = ()
    variant_fields: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Sizes that take another size's value when they are not stated.
    size_fallbacks: ClassVar[Mapping[str, str]] = {}
    # Variant fields that have their default unless they are stated, and so go unsaid when they have it.
    optional_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        kinds = cls.__annotations__
        cls.size_fields += tuple(name for name, kind in kinds.items() if kind in (int, "int"))
        cls.variant_fields += tuple(name for name, kind in kinds.items() if kind in (str, "str"))
        stated = {name: getattr(cls, name, None) for name in cls.size_fields + cls.variant_fields}
        cls.defaults = {name: value for name, value in stated.items() if value is not None}

    def __post_init__(self) -> None:
        for name, size in zip(self.size_fields, self.checked_sizes(self.sizes), strict=True):
            object.__setattr__(self, name, size)
        for name in self.variant_fields:
            object.__setattr__(self, name, self.canonical(name, getattr(self, name)))

    @classmethod
    def checked_sizes(cls, sizes: Iterable[object]) -> Sizes:
        """Return sizes as plain ints, with fallbacks for None. Raise InputError if they make no problem."""
        named = dict(zip(cls.size_fields, sizes, strict=True))
        named |= {name: named[other] for name, other in cls.size_fallbacks.items() if named[name] is None}
        return tuple([checked_size(name, size) for name, size in named.items()])

    @classmethod
    def canonical(cls, field: str, value: object) -> str:
        """Return the one spelling of a variant field's value; InputError if it has none."""
        raise NotImplementedError

    @classmethod
    def stated(cls, variant: Variant) -> dict[str, str]:
        """Return a variant's fields, less those that go unsaid."""
        pairs = zip(cls.variant_fields, variant, strict=False)
        return {name: x for name, x in pairs if name not in cls.optional_fields or x != cls.defaults[name]}

    @classmethod
    def label(cls, variant: Variant) -> str:
        return " ".join(cls.stated(variant).values())

    @classmethod
    def built_for(cls, traits: Mapping[str, Any]) -> dict[str, Any]:
        """Return the variant fields that a kernel's traits fix."""
        return {name: traits[name] for name in cls.variant_fields if name in traits}

    @property
    def sizes(self) -> Sizes:
        return tuple(getattr(self, name) for name in self.size_fields)

    @property
    def variant(self) -> Variant:
        """Return a value for each of `variant_fields`. Pools, models and stored rows go by this."""
        return tuple(getattr(self, name) for name in self.variant_fields)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.size_fields + self.variant_fields}

    def __str__(self) -> str:
        sizes = (f"{name}={getattr(self, name)}" for name in self.size_fields)
        return " ".join([*sizes, *self.stated(self.variant).values()])


def table_of(problems: Collection[Problem]) -> list[dict[str, Any]]:
    """Tabulate one op's problems, with no column for a field that all of them leave unsaid."""
    stated = {name for p in problems for name in p.stated(p.variant)}
    return [{x: v for x, v in p.as_dict().items() if x in stated or x in p.size_fields} for p in problems]


def unchecked(kind: type[Problem], fields: Iterable[tuple[str, object]]) -> Problem:
    """Make a problem from fields that are known to be sound. Checking takes longer than picking a kernel."""
    problem = object.__new__(kind)
    for name, value in fields:
        object.__setattr__(problem, name, value)
    return problem


def checked_size(name: str, value: Any) -> int:
    """Return `value` as a plain int. numpy integers pass; floats and booleans do not."""
    try:
        size = 0 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        size = 0
    if size < 1:
        error = ZeroSizeError if hasattr(value, "__index__") and value == 0 else InputError
        raise error(f"{name} must be a whole number of at least 1, not {value!r}")
    if size > LARGEST_SIZE:
        raise InputError(f"{name} must be at most 2**48, not {value!r}")
    return size
