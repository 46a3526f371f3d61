"""Our rules for classic instances beside CK's CheckValidity, which IsSupportedArgument calls."""

import random
import subprocess
from collections import Counter
from dataclasses import replace

from tilepick import Gemm
from tilepick.features.names import parse_name
from tilepick.features.split_k import with_split_k
from tilepick.integrations.export.ck_instance import instance_type

_PROGRAM = """
#include <cstdio>
#include "ck/tensor_operation/gpu/device/impl/device_gemm_multiple_d_xdl_cshuffle_v3.hpp"
#include "ck/tensor_operation/gpu/element/element_wise_operation.hpp"

template <typename Gemm> bool supports(int m, int n, int k, int split) {
    return Gemm::IsSupportedArgument(
        Gemm::MakeArgument(0, 0, {}, 0, m, n, k, k, k, {}, n, split, {}, {}, {}));
}

int main() {
    bool (*const checks[])(int, int, int, int) = {CHECKS};
    for (int i, m, n, k, split; scanf("%d %d %d %d %d", &i, &m, &n, &k, &split) == 5;)
        printf("%d\\n", checks[i](m, n, k, split));
}
"""


def test_every_instance_parses(instances):
    assert len(instances) > 1000
    assert all(map(parse_name, instances))
    print(f"\n{len(instances)} classic names parse")


def chosen_instances(instances, rng):
    """One for each pipeline, dtype and padding of k; for v2, also for each depth of prefetch."""
    kinds = {}
    for name in rng.sample(instances, len(instances)):
        kernel = parse_name(name)
        traits, depth = kernel.traits, [rule.why for rule in kernel.rules if "ahead" in rule.why]
        if "i4" not in traits["dtype"]:
            kinds.setdefault((traits["pipeline"], traits["dtype"], traits["pad_k"]), name)
            kinds.setdefault((traits["pipeline"], traits["dtype"], *depth), name)
    return list(dict.fromkeys(kinds.values()))


def sizes_for(traits, rng):
    """Every depth from one tile of k to ten, on and off a tile, and tensors on either side of 2 GiB."""
    for split in (1, 2, 4, 16):
        for steps in range(1, 11):
            for off in (
                0,
                0,
                rng.choice([-16, 16, 8, 1]),
                -rng.randrange(traits["tile_k"] * split) // 16 * 16,
            ):
                m, n = (
                    traits[f"tile_{s}"] * rng.randint(1, 9) + rng.choice([0] * 7 + [1, 4, 16]) for s in "mn"
                )
                yield m, n, max(steps * traits["tile_k"] * split + off, 16), split
    for rows in (2**30 // 8192, 2**30 // 8192 + traits["tile_m"]):
        m, n = rows // traits["tile_m"] * traits["tile_m"], 8192 // traits["tile_n"] * traits["tile_n"]
        yield from ((m, traits["tile_n"], 8192, 1), (m, n, 4096, 1))


def test_no_pair_is_accepted_that_ck_refuses(ck, double, instances, tmp_path):
    rng = random.Random(0)
    names = chosen_instances(instances, rng)
    checks = ",\n".join(f"supports<{instance_type(name)}>" for name in names)
    (tmp_path / "check.cpp").write_text(_PROGRAM.replace("CHECKS", checks))
    ck.compile("--offload-host-only", "-c", tmp_path / "check.cpp", "-o", tmp_path / "check.o")
    subprocess.run([ck.compiler, tmp_path / "check.o", double, "-o", tmp_path / "check"], check=True)
    pairs = [(i, *sizes) for i, name in enumerate(names) for sizes in sizes_for(parse_name(name).traits, rng)]
    asked = "".join(" ".join(map(str, pair)) + "\n" for pair in pairs)
    # bf16 splits need atomics that gfx90a lacks.
    variables = {"LD_LIBRARY_PATH": str(double.parent), "HIP_DOUBLE_ARCH": ck.arch}
    answers = subprocess.run([tmp_path / "check"], input=asked, env=variables, text=True, capture_output=True)
    verdicts = Counter()
    for (index, m, n, k, split), answer in zip(pairs, answers.stdout.split(), strict=True):
        kernel = parse_name(with_split_k(names[index], split))
        # The rules alone: tilepick has no problem whose A and B differ in dtype.
        rules, theirs = replace(kernel, traits={}), answer == "1"
        refusal = rules.refusal(Gemm(m, n, k))
        if refusal and theirs:
            # Only Inductor's stricter rule may be the cause.
            rest = tuple(r for r in rules.rules if r.why not in ("it does not pad m", "it does not pad n"))
            assert replace(rules, rules=rest).supports(Gemm(m, n, k)), (kernel.name, m, n, k, refusal)
        assert theirs or refusal, (kernel.name, m, n, k)
        verdict = "only CK accepts" if refusal and theirs else "both accept" if theirs else "both refuse"
        verdicts[verdict] += 1
        verdicts[kernel.traits["pipeline"], verdict] += 1
    print(
        f"\n{len(pairs)} pairs of {len(names)} instances:",
        {v: n for v, n in verdicts.items() if type(v) is str},
    )
    assert verdicts["both accept"] + verdicts["both refuse"] >= 1000
    assert all(
        verdicts[f"v{version}", f"both {v}"] >= 50 for version in "12345" for v in ("accept", "refuse")
    )
