"""An op's fields are options of every command, and no command names them."""

import pytest

from support import cli

SELECT = ("select", "--device", "h100")


def test_sizes_are_given_in_order_or_by_name():
    wanted = cli.result(*SELECT, 16, 4096, 512, "--dtype", "bf16")
    variant = {"dtype": "bf16", "layout": "rcr", "epilogue": "none"}
    assert wanted["problem"] == {"m": 16, "n": 4096, "k": 512, "batch": 1, **variant}
    assert cli.result(*SELECT, "--k", 512, "--m=16", "--n", 4096, "--dtype", "bf16") == wanted
    assert cli.result(*SELECT, 16, "--n", 4096, 512, "--field", "dtype=bf16") == wanted


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("select", "--batch --kv-heads --v-dim --dtype --layout --mask"),
        ("bench", "--batch --dtype --mask --shapes --tp --backend --timeout"),
        ("datagen", "--dtype --layout --mask --tokens --gpus --scheduler --build-dir"),
        ("nightly", "--dtype --layout --mask --context --scheduler"),
    ],
)
def test_help_lists_the_fields_of_our_own_ops(command, flags, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert set(flags.split()) <= set(cli.run(command, "--help").out.replace(",", " ").split())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("select 1 2 3 --modle x", "--modle does not apply to gemm"),
        ("select 1 2 3 --jsno", "No such option"),
        ("select 1 2 3 --m 1", "give each once"),
        ("select 2 3 --m 1.5", "m must be a whole number"),
        ("select 1 2 3 --field dtype", "NAME=VALUE"),
        ("datagen --data d --batch 2", "--batch does not apply to gemm here"),
        ("nightly --data d --out o --bugdet 1m", "--bugdet does not apply"),
        ("bench --shapes llm --batch 2", "--batch does not apply to --shapes"),
        ("train --data d --out m --dtype bf16", "No such option"),
    ],
)
def test_a_stray_option_is_refused_before_any_work(command, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in cli.refusal(*command.split())
    assert not list(tmp_path.iterdir())
