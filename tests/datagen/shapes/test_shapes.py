"""Shape sets, through `tilepick shapes`."""

from support import cli
from tilepick import Gemm
from tilepick.datagen.shapes import in_useful_order


def sizes(*arguments):
    return [(row["m"], row["n"], row["k"]) for row in cli.result("shapes", *arguments)]


def test_classic_is_fixed():
    squares = [(side,) * 3 for side in (64, 128, 256, 512, 1024, 2048, 4096, 8192)]
    decoding = [(1, 4096, 4096), (8, 4096, 4096), (32, 4096, 4096), (128, 4096, 4096)]
    for n, k in (4096, 11008), (11008, 4096), (8192, 8192), (8192, 28672):
        decoding += [(1, n, k), (32, n, k)]
    others = [(1024, 4096, 1024), (4096, 1024, 4096), (2048, 8192, 2048), (256, 256, 8192), (8192, 8192, 256)]
    assert sizes("classic") == squares + decoding + others


def test_edge_has_ones_primes_and_the_shapes_that_broke_other_libraries():
    assert {(1, 1, 1), (127, 127, 127), (128, 1024, 3), (1024, 128, 1), (128, 1024, 133)} <= set(
        sizes("edge")
    )


def test_llm_has_a_known_projection_from_decoding_to_prefill():
    assert {(1, 4096, 14336), (2048, 4096, 14336)} <= set(sizes("llm"))


def test_wide_is_seeded_and_a_larger_count_extends_a_smaller():
    assert sizes("wide:20") == sizes("wide:40")[:20] != sizes("wide:20", "--seed", 1)


def test_sets_files_and_variants_combine_without_repeats(tmp_path):
    (tmp_path / "mine.csv").write_text("B;M;N;K\n1;64;64;64\n4;1;2;3\n")
    outcome = cli.run("shapes", f"classic:1,{tmp_path / 'mine.csv'}", "--dtype", "half,bf16")
    assert outcome.out.splitlines() == [
        "m,n,k,batch,dtype,layout",
        *(f"{shape},{dtype},rcr" for dtype in ("fp16", "bf16") for shape in ("64,64,64,1", "1,2,3,4")),
    ]


def test_what_shapes_prints_reads_back(tmp_path):
    (tmp_path / "a, b.csv").write_text(cli.run("shapes", "wide:30", "--layout", "rrr,ccr").out)
    assert cli.run("shapes", tmp_path / "a, b.csv").out == (tmp_path / "a, b.csv").read_text()


def test_any_start_of_the_work_order_spans_the_sizes():
    problems = [Gemm(m, 8, 8) for m in range(1, 401)]
    order = in_useful_order(problems)
    assert order == in_useful_order(problems[::-1])
    assert {(problem.m - 1) // 100 for problem in order[:20]} == {0, 1, 2, 3}
