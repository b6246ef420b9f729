import dataclasses
import json
import shutil

import numpy as np
import pytest

from bert_attn_jax.files import Folder, StorageError
from bert_attn_jax.probes import checkpoints
from bert_attn_jax.probes.training import train
from tests.probes.test_training import DEV, LOOP, TRAIN, assert_identical, trainee

# Too random to compress, so that damage to them leaves their file readable.
WEIGHTS = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32)


def zero_the_middle(path):
    content = path.read_bytes()
    third = len(content) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])


DAMAGES = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "partly zeroed": zero_the_middle,
    "deleted": lambda path: path.unlink(),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    checkpoints.save(Folder(folder), {"best": {"w": WEIGHTS}, "count": np.int32(3)}, {"epoch": 2})
    return folder


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_gives_a_warning_or_changes_nothing(whole, tmp_path, caplog, damage):
    files = sorted((p for p in whole.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    for number, path in enumerate(files):
        copy = shutil.copytree(whole, tmp_path / str(number))
        DAMAGES[damage](copy / path.relative_to(whole))
        caplog.clear()
        loaded = checkpoints.load(Folder(copy))
        assert (loaded is None) == ("is damaged, so training starts anew" in caplog.text)
        if loaded is not None:
            assert path not in (files[-1], whole / "latest.json")
            np.testing.assert_array_equal(loaded[0]["best"]["w"], WEIGHTS)
            assert (loaded[0]["count"], loaded[1]) == (3, {"epoch": 2})


def test_a_checkpoint_without_a_checksum_is_read_unless_orbax_finds_it_cut(whole, tmp_path, caplog):
    copy = shutil.copytree(whole, tmp_path / "copy")
    latest = json.loads((copy / "latest.json").read_text())
    del latest["checksum"]
    (copy / "latest.json").write_text(json.dumps(latest))
    assert checkpoints.load(Folder(copy))[1] == {"epoch": 2}
    DAMAGES["truncated"](copy / latest["name"] / "_METADATA")
    assert (checkpoints.load(Folder(copy)), "is damaged" in caplog.text) == (None, True)


def test_training_starts_anew_and_leaves_a_whole_checkpoint(tmp_path, caplog):
    loop = dataclasses.replace(LOOP, checkpoints=Folder(tmp_path))
    expected = train([trainee()], TRAIN, DEV, loop)["a"]
    latest = json.loads((tmp_path / "latest.json").read_text())
    latest["record"]["probes"][0]["history"]["dev_loss"][0] = 0.0
    (tmp_path / "latest.json").write_text(json.dumps(latest))
    for _ in range(2):
        assert_identical(train([trainee()], TRAIN, DEV, loop)["a"], expected)
        assert caplog.text.count("is damaged") == 1
    assert len(list(tmp_path.glob("checkpoint-*"))) == 1


def test_a_store_that_is_out_of_reach_is_no_damage(whole, monkeypatch):
    read = Folder.read_bytes

    def failing(folder, name):
        if name != "latest.json":
            raise StorageError("can't reach it")
        return read(folder, name)

    monkeypatch.setattr(Folder, "read_bytes", failing)
    with pytest.raises(StorageError):
        checkpoints.load(Folder(whole))
