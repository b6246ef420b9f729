"""Features and probes that a later run takes up."""

from pathlib import Path

import pytest

from bert_attn_jax import BertAttnError, load_probe, make_report, parse, probe_structure, trees
from tests.damage import DAMAGES
from tests.probes.treebanks import read_csv
from tests.report.pages import text_of

QUICK = {"layers": [1], "ranks": [4], "epochs": 1, "baselines": [], "report": False, "test": None}


@pytest.fixture
def train(common, tmp_path):
    def call(name, **settings):
        own = {"cache_dir": tmp_path / "cache", "output_dir": tmp_path / name}
        return probe_structure(**common | QUICK | own | settings)

    return call


def test_damaged_features_are_extracted_again(train, tmp_path):
    expected = train("first")
    (shard, _), (_, manifest) = (
        sorted(tmp_path.glob(f"cache/*/{name}")) for name in ("shards/*.arrow", "manifest.json")
    )
    whole = shard.read_bytes()
    DAMAGES["truncated"](manifest)
    for name in ("flipped", "deleted"):
        DAMAGES[name](shard)
        assert train(name) == expected
        assert shard.read_bytes() == whole


def test_skips_name_this_runs_file_and_lines(train, splits, tmp_path):
    def skips(name):
        rows = read_csv(tmp_path / name / "probe_structure.skipped.csv")
        return [(r["source"], int(r["line"]), r["reason"]) for r in rows if r["step"] == "train"]

    train("first", max_length=14)
    copy = tmp_path / "copy.conllu"
    copy.write_text("\n\n" + splits["train"].read_text("utf-8"), "utf-8")
    shards = set(tmp_path.glob("cache/*"))
    train("second", max_length=14, train=copy)
    assert set(tmp_path.glob("cache/*")) == shards
    assert len({reason for *_, reason in skips("first")}) == 2
    assert skips("second") == [(str(copy), line + 2, why) for _, line, why in skips("first")]


def test_a_probe_trained_with_the_mask_is_not_used_without(train, common, splits, tmp_path):
    train("out", keep_mask=True)
    (probe,) = Path(tmp_path, "out/probes").glob("distance*")
    model = common["model"]
    with pytest.raises(BertAttnError, match="Pass --keep_mask"):
        parse(probe=probe, text="the [MASK] sat", model=model)
    with pytest.raises(BertAttnError, match="Pass --keep_mask"):
        trees(input=splits["dev"], output_dir=tmp_path / "trees", probe=probe, model=model)
    (parsed,) = parse(probe=probe, text="It's the [MASK].", model=model, keep_mask=True)
    assert parsed.words == ("It", "'s", "the", "[MASK]", ".")
    assert (load_probe(probe, model).parse(list(parsed.words)).distances == parsed.distances).all()


def test_the_report_says_that_probes_were_still_gaining(train, tmp_path, monkeypatch):
    svg = dict.fromkeys(("png", "svg", "pdf"), b'<svg width="1pt" height="1pt"/>')
    monkeypatch.setattr("bert_attn_jax.report.drawing.render", lambda _: svg)
    (caution,) = (one for one in train("out")["cautions"] if "gaining" in one)
    text = text_of(make_report(tmp_path / "out").html)
    assert "still gaining after --epochs=1" in caution and caution in text
    assert "decided when each stopped" not in text


def test_parse_says_what_is_doubtful_about_its_text(train, common, tmp_path, caplog):
    train("out")
    (probe,) = Path(tmp_path, "out/probes").glob("distance*")
    caplog.clear()
    parse(probe=probe, text="我们今天去公园散步。 [MASK]", model=common["model"])
    assert "words are cut at spaces" in caplog.text and "unknown token" in caplog.text
    assert "--keep_mask reads it as the mask" in caplog.text
