"""`tilepick train` with no data trains each recorded kernel, whatever befalls the others."""

from support import cli
from tilepick import Op
from tilepick.datagen.store.folder import Writer
from tilepick.devices.presets import PRESETS
from tilepick.pipelines import train
from tilepick.selection.recordings import Recording


def test_one_kernels_failure_leaves_the_others_trained(own_home, monkeypatch):
    for name in ("foreign", "unlucky", "sound"):
        op = Op(name, ["n"])
        rows = [{"kernel": k, "n": n, "status": "ok", "time_us": 1.0 + n} for k in "ab" for n in (1, 2)]
        Writer(Recording.named(name).data, op, PRESETS["h100"]).write(rows)
    (Recording.named("foreign").data / "other.parquet").write_text("not one of ours")
    real = train.train
    monkeypatch.setattr(train, "train", lambda data, *rest: real(data, *rest) if data.op == op else [][0])
    outcome = cli.run("train", "--no-score")
    assert (outcome.code, outcome.err.count("is passed over")) == (1, 2)
    assert (Recording.named("sound").model("h100") / "model.json").is_file()
