"""Files read as the text that was saved, however short or long they are."""

import gzip
import lzma
import tracemalloc

import pytest

from tilepick.datagen.readers._text import read_text, stream_lines

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
SHORT = ["1 2 3", "m,n,k\n1,2,33\n", "64×64×64\n", "m;n;k\n4\xa0096;2;3\n", "kernel,Time (µs)\nsmäll,4\n"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", SHORT)
def test_a_short_file(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_accent_far_down_a_table(tmp_path, encoding):
    text = "large,1,2,3\n" * 20_000 + "smäll,1,2,3\n"
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("stray", [b"", b"\xff", b"\xff\n", b"\xff\n\n"])
def test_a_long_log_streams_past_progress_bars_and_stray_bytes(tmp_path, stray):
    bars = "Loading weights:  12%|█▏        | 1/8 [00:01<00:09]\n".encode() * 200_000
    (tmp_path / "log").write_bytes(stray + bars + b"M:72, N:512\n")
    next(stream_lines(tmp_path / "log"))  # loads the detector's models
    tracemalloc.start()
    found = [line for line in stream_lines(tmp_path / "log") if line.startswith("M:")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ["M:72, N:512\n"]
    assert peak < len(bars) / 2


@pytest.mark.parametrize("mark", ["\x1b[32mINFO\x1b[0m", "\x1b[1;36m(Worker pid=1)\x1b[0;0m", "\b\b\b", "✅"])
@pytest.mark.parametrize("lines", [2, 300, 3000])
def test_codes_and_symbols_are_no_sign_of_another_encoding(tmp_path, mark, lines):
    text = f"{mark} shape is M:72, N:512, K:7168\n" * lines
    (tmp_path / "log").write_text(text, encoding="utf-8")
    assert read_text(tmp_path / "log") == text


def test_a_minus_sign_among_digits(tmp_path):
    text = "rows,width,BLOCK,time_us\n16,4096,4096,3.41\n16,4096,2048,\u22121\n2048,8192,1024,1234.56\n"
    (tmp_path / "file").write_text(text, encoding="utf-8")
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("name", ["file", "file.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
def test_compression_is_told_from_the_content(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(SHORT[-1].encode("cp1252")))
    assert read_text(tmp_path / name) == SHORT[-1]
