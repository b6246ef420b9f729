"""Real commands that share a folder."""

import shutil

import pytest

import bert_attn_jax
from bert_attn_jax.sample import SAMPLE_PATH


@pytest.mark.slow
def test_analyses_probes_and_geometry_join_one_report(small_model, tmp_path, drawn):
    treebank, folder = tmp_path / "few.conllu", tmp_path / "out"
    treebank.write_text("\n\n".join(SAMPLE_PATH.read_text("utf-8").split("\n\n")[:12]), "utf-8")
    common = {"model": small_model, "output_dir": folder, "progress": False}
    bert_attn_jax.analyze(treebank, analyses="surface", examples=0, **common)
    bert_attn_jax.probe_structure(
        train=treebank, dev=treebank, tasks="depth", layers=1, baselines="none", epochs=1, **common
    )
    atlas = bert_attn_jax.atlas(words=["the"], input=treebank, projection="pca", **common)
    assert "Context atlas: the" in atlas._repr_html_()

    page = (folder / "report.html").read_text("utf-8")
    for anchor in ("heads", "surface", "structural_probe", "atlas"):
        assert f'<section id="{anchor}">' in page
    for command in ("analyze", "probe_structure", "atlas"):
        assert f"<h3>bert-attn {command}</h3>" in page

    copy = shutil.copytree(folder, tmp_path / "copy")
    findings = bert_attn_jax.make_report(folder, copy, output_dir=tmp_path / "both").findings
    assert list(findings.values()).count("No score has changed.") == 2
    assert findings["How the runs differ"] == "The runs have the same model, corpus and settings."
