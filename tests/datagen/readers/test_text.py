"""Files read as the text that was saved, however short or long they are."""

import tracemalloc

import pytest

from tilepick.datagen.readers._text import open_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
SHORT = ["1 2 3", "m,n,k\n1,2,33\n", "64×64×64\n", "m;n;k\n4\xa0096;2;3\n", "kernel,Time (µs)\nsmäll,4\n"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", SHORT)
def test_a_short_file(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    with open_text(tmp_path / "file") as file:
        assert file.read() == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_accent_far_down_a_table(tmp_path, encoding):
    text = "large,1,2,3\n" * 20_000 + "smäll,1,2,3\n"
    (tmp_path / "file").write_bytes(text.encode(encoding))
    with open_text(tmp_path / "file", whole=True) as file:
        assert file.read() == text


@pytest.mark.parametrize("stray", [b"", b"\xff", b"\xff\n", b"\xff\n\n"])
def test_a_long_log_streams_past_progress_bars_and_stray_bytes(tmp_path, stray):
    bars = "Loading weights:  12%|█▏        | 1/8 [00:01<00:09]\n".encode() * 200_000
    (tmp_path / "log").write_bytes(stray + bars + b"M:72, N:512\n")
    tracemalloc.start()
    with open_text(tmp_path / "log") as file:
        found = [line for line in file if line.startswith("M:")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ["M:72, N:512\n"]
    assert peak < len(bars) / 2


@pytest.mark.parametrize("mark", ["\x1b[32mINFO\x1b[0m", "\x1b[1;36m(Worker pid=1)\x1b[0;0m", "\b\b\b", "✅"])
@pytest.mark.parametrize("lines", [2, 300, 3000])
def test_codes_and_symbols_are_no_sign_of_another_encoding(tmp_path, mark, lines):
    text = f"{mark} shape is M:72, N:512, K:7168\n" * lines
    (tmp_path / "log").write_text(text, encoding="utf-8")
    with open_text(tmp_path / "log") as file:
        assert file.read() == text


def test_a_minus_sign_among_digits(tmp_path):
    text = "rows,width,BLOCK,time_us\n16,4096,4096,3.41\n16,4096,2048,\u22121\n2048,8192,1024,1234.56\n"
    (tmp_path / "file").write_text(text, encoding="utf-8")
    with open_text(tmp_path / "file") as file:
        assert file.read() == text
