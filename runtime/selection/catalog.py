"""A pool of kernels stored by column, so that thousands load in milliseconds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilepick.kernel import Kernel, Rule


class Catalog(NamedTuple):
    """A catalog holds kernels as plain lists, so that it is its own JSON."""

    names: Sequence[str]
    traits: Mapping[str, Sequence[Any]]  # a value for each kernel, None where it lacks the trait
    rule_sets: Sequence[Sequence[Sequence[str]]]  # the distinct ones: CK's thousands of kernels have dozens
    rule_set: Sequence[int]  # each kernel's

    def kernel(self, index: int) -> Kernel:
        traits = {name: values[index] for name, values in self.traits.items() if values[index] is not None}
        rules = tuple(Rule(*rule) for rule in self.rule_sets[self.rule_set[index]])
        return Kernel(self.names[index], traits, rules)


def catalog_of(kernels: Sequence[Kernel]) -> Catalog:
    trait_names = dict.fromkeys(name for kernel in kernels for name in kernel.traits)
    places = {rules: place for place, rules in enumerate(dict.fromkeys(kernel.rules for kernel in kernels))}
    return Catalog(
        names=[kernel.name for kernel in kernels],
        traits={name: [kernel.traits.get(name) for kernel in kernels] for name in trait_names},
        rule_sets=list(places),
        rule_set=[places[kernel.rules] for kernel in kernels],
    )
