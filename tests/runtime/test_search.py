import subprocess
import sys

import pytest

from tilepick.search import exhaustive, search


def scripted(batches, told):
    for batch in batches:
        told.append((yield batch))


def test_a_candidate_is_measured_once_and_told_whenever_it_is_proposed():
    asked, told = [], []

    def measure(names):
        asked.append(names)
        return {name: ord(name) for name in names if name != "c"}

    assert search(scripted(["aba", "", "bc", "ca"], told), measure) == {"a": 97, "b": 98}
    assert asked == [["a", "b"], ["c"]]
    assert told == [{"a": 97, "b": 98}, {}, {"b": 98}, {"a": 97}]


def test_running_out_of_time_keeps_the_results_and_the_strategy_has_seen_them():
    told = []
    found = search(scripted(["a", "b"], told), lambda names: dict.fromkeys(names, 1), lambda: not told)
    assert found == {"a": 1} and told == [found]


def test_a_strategy_cleans_up_when_measuring_fails():
    cleaned = []

    def strategy():
        try:
            yield "a"
        finally:
            cleaned.append(True)

    running = strategy()
    with pytest.raises(ZeroDivisionError):
        search(running, lambda _: 1 / 0)
    assert cleaned


def test_nothing_is_measured_for_an_empty_strategy():
    assert search(scripted([], []), pytest.fail) == search(exhaustive([]), pytest.fail) == {}


def test_the_loop_loads_no_heavy_library():
    code = "import sys, tilepick.search; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pandas", "pyarrow", "lightgbm", "sklearn"} & set(loaded.split())
