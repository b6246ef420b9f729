"""A chunk is reused only if it is whole."""

import json
import shutil

import pytest

from bert_attn_jax import BertAttnError, open_store
from tests.damage import DAMAGES
from tests.scale.runs import PASSES, arguments, assert_same


@pytest.mark.parametrize("command", ["extract", "analyze"])
@pytest.mark.parametrize("with_checksums", [True, False])
def test_damaged_chunks_are_done_again_and_no_others(
    cli, corpus, uninterrupted, tmp_path, command, with_checksums
):
    folder = shutil.copytree(uninterrupted(command), tmp_path / "out")
    chunks = folder / PASSES[command][0]
    files = sorted(path for path in chunks.iterdir() if path.suffix != ".json")
    for path in [] if with_checksums else chunks.glob("*.json"):
        record = json.loads(path.read_text())
        del record["checksum"]
        path.write_text(json.dumps(record))
    # Without a checksum, nothing shows one changed bit of a map.
    damages = [one for name, one in DAMAGES.items() if with_checksums or name != "flipped"]
    for damage, path in zip(damages, files, strict=False):
        damage(path)
    DAMAGES["truncated"](files[len(damages)].with_suffix(".json"))
    kept = files[-1].stat().st_mtime_ns
    status, _, errors = cli(*arguments(command, corpus, folder))
    assert (status, errors.count("is damaged")) == (0, len(damages) + 1)
    assert files[-1].stat().st_mtime_ns == kept
    assert_same(command, folder, uninterrupted(command))


@pytest.mark.parametrize("damage", ["truncated", "emptied", "zeroed", "deleted"])
@pytest.mark.parametrize("name", ["shards/000001.arrow", "shards/000001.json", "manifest.json"])
def test_reading_a_damaged_store_says_what_to_do(uninterrupted, tmp_path, damage, name):
    folder = shutil.copytree(uninterrupted("extract"), tmp_path / "out")
    DAMAGES[damage](folder / name)
    with pytest.raises(BertAttnError, match=r"Run the .*command.* again"):
        list(open_store(folder))


def test_a_merge_names_the_shard_of_a_damaged_chunk(cli, corpus, tmp_path):
    for shard in ("0/2", "1/2"):
        assert cli(*arguments("extract", corpus, tmp_path, f"--shard={shard}"))[0] == 0
    DAMAGES["zeroed"](tmp_path / "shards/000003.arrow")
    status, _, errors = cli("merge", tmp_path)
    assert (status, "Run --shard=1/2 again" in errors) == (1, True)


def test_skips_are_listed_under_the_name_that_the_corpus_has_now(
    cli, corpus, uninterrupted, tmp_path
):
    folder = shutil.copytree(uninterrupted("analyze"), tmp_path / "out")
    renamed = shutil.copy(corpus, tmp_path / "renamed.conllu")
    before = (folder / "analyze.skipped.csv").read_text()
    assert cli(*arguments("analyze", renamed, folder))[0] == 0
    assert str(corpus) in before
    assert (folder / "analyze.skipped.csv").read_text() == before.replace(str(corpus), str(renamed))
