"""`view` from end to end, on a small real model."""

import json
import subprocess
import sys

import numpy as np
import pytest

import bert_attn_jax
from bert_attn_jax import BertAttnError
from tests.conftest import SMALL_MODEL

TEXT = "Cats purr contentedly ."
TREEBANK = """\
# sent_id = first
1	Hello	_	INTJ	_	_	0	root	_	_

# sent_id = second
1	Cats	_	NOUN	_	_	2	nsubj	_	_
2	purr	_	VERB	_	_	0	root	_	_
3	contentedly	_	ADV	_	_	2	advmod	_	_
4	.	_	PUNCT	_	_	2	punct	_	_
"""


@pytest.fixture(scope="module")
def view(small_model):
    return lambda *text, **more: bert_attn_jax.view(*text, model=small_model, **more)


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    path = tmp_path_factory.mktemp("treebank") / "dev.conllu"
    path.write_text(TREEBANK)
    return path


@pytest.fixture(scope="module")
def store(small_model, treebank):
    options = {"model": small_model, "level": "word", "layers": 2, "progress": False}
    return bert_attn_jax.extract(treebank, treebank.parent / "store", **options)


def page_data(view):
    return json.loads(view.html.split('id="data-viewer">')[1].split("</script>")[0])


def test_a_sentence_has_the_models_weights_and_writes_nothing(
    view, small_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shown = view(TEXT)
    assert shown.labels[:3] == ("[CLS]", "cats", "pu")
    item = bert_attn_jax.attend(TEXT, model=small_model)
    assert list(shown.labels) == item.tokens
    np.testing.assert_allclose(shown.weights("2-1"), item.attention[1, 0], atol=1e-6)
    assert "<iframe" in shown._repr_html_()
    assert not list(tmp_path.iterdir())


@pytest.mark.torch
def test_norm_weighted_words_of_a_pair_match_pytorch(view):
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(SMALL_MODEL, attn_implementation="eager")
    words = (TEXT.split(), ["Unquestionably", "so"])
    batch = AutoTokenizer.from_pretrained(SMALL_MODEL)(
        *words, is_split_into_words=True, return_tensors="pt"
    )
    with torch.no_grad():
        out = model(**batch, output_attentions=True, output_hidden_states=True)
        block, second_head = model.encoder.layer[1].attention, slice(64, 128)
        values = block.self.value(out.hidden_states[1][0])[:, second_head]
        norms = (values @ block.output.dense.weight[:, second_head].T).norm(dim=1)
        weighted = (out.attentions[1][0, 1] * norms).numpy()
    weighted /= weighted.sum(axis=1, keepdims=True)
    keys = [
        piece if word is None else (batch.sequence_ids()[piece], word)
        for piece, word in enumerate(batch.word_ids())
    ]
    member = np.array([[key == row for key in keys] for row in dict.fromkeys(keys)], float)
    expected = member / member.sum(axis=1, keepdims=True) @ weighted @ member.T

    shown = view(*words, level="word", weighting="norm")
    assert shown.labels == ("[CLS]", *words[0], "[SEP]", *words[1], "[SEP]")
    np.testing.assert_allclose(shown.weights("2-2"), expected, atol=1e-5)


@pytest.mark.slow
def test_a_pair_with_two_separators_and_three_heads(miniature):
    shown = bert_attn_jax.view("a <s>", "b", model=miniature("roberta"), level="word")
    assert shown.labels == ("<s>", "a", "<s>", "</s>", "</s>", "b", "</s>")
    assert page_data(shown)["axes"]["word"]["word"] == [-1, 0, 1, -1, -1, 2, -1]
    np.testing.assert_allclose(shown.weights("3-3").sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("choice", [{"item": 2}, {"sent_id": "second"}])
def test_a_treebanks_item_and_a_stores_agree(view, treebank, store, choice):
    live = view(input=treebank, **choice)
    assert live.labels == ("[CLS]", *TEXT.split(), "[SEP]")
    assert page_data(live)["tree"]["parents"] == [1, -1, 1, 1]
    for source in (store, store.path):
        stored = view(input=source, **choice)
        np.testing.assert_allclose(stored.weights("2-2"), live.weights("2-2"), atol=5e-4)
        data = page_data(stored)
        assert (data["layers"], data["tree"]) == ([2], page_data(live)["tree"])
        assert "float16" in stored.html


def test_an_analysis_must_be_of_the_same_model(view, analysis, tmp_path):
    folder, results = analysis()
    grid = np.array(results["surface"]["next"])
    rank = sorted(grid.flat, reverse=True).index(grid[1, 0]) + 1
    profiles = page_data(view(TEXT, analysis=folder))["profiles"]
    assert ["next piece", f"{grid[1, 0]:.3f}", f"{rank} of 4"] in profiles["2-1"]["tables"][0]

    record = json.loads((folder / "analyze.run.json").read_text())
    record["model"] |= {"name": "tuned", "weights_sha256": "0"}
    (tmp_path / "analyze.run.json").write_text(json.dumps(record))
    with pytest.raises(BertAttnError, match="is of tuned, which differs in its weights"):
        view(TEXT, analysis=tmp_path)


@pytest.mark.slow
def test_it_reads_what_the_demo_writes(view, small_model, tmp_path):
    bert_attn_jax.demo(output_dir=tmp_path, model=small_model, progress=False)
    profile = page_data(view(TEXT, analysis=tmp_path))["profiles"]["2-1"]
    assert [table[0][0] for table in profile["tables"]] == [
        "Attention to",
        "Best relations",
        "Antecedent",
    ]
    scores = json.loads((tmp_path / "coreference.json").read_text())["table"]["earlier_words"]
    assert profile["tables"][2][1][1] == f"{scores['all']['accuracy'][1][0]:.1%}"
    assert len(profile["nearest"]) == 3
    assert "model-labelled" in view(TEXT, analysis=tmp_path).html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a sentence"),
        ({"text": " "}, "no words"),
        ({"text": TEXT, "input": "treebank"}, "either a sentence"),
        ({"text": TEXT, "item": 2}, "choose from --input"),
        ({"text": TEXT, "head": "3-1"}, "layers 1 to 2"),
        ({"text": TEXT, "layers": "none"}, "no head to show"),
        ({"text": TEXT, "max_length": 4}, "--long_inputs"),
        ({"text": TEXT, "output": "head.jpg"}, "end it in"),
        ({"text": TEXT, "analysis": "nowhere"}, "has no analyze.run.json"),
        ({"input": "treebank", "item": 3}, "items 1 to 2"),
        ({"input": "treebank", "sent_id": "third"}, "sent_id third"),
        ({"input": "store", "item": 3}, "items 1 to 2"),
        ({"input": "store", "level": "token"}, "words only"),
        ({"input": "store", "weighting": "norm"}, "no value norms"),
        ({"input": "store", "head": "1-1"}, "only layers 2"),
        ({"input": "store", "layers": "1-2"}, r"the store has \[2\]"),
        ({"input": "store", "pooling": "first"}, "made with --pooling=mean"),
    ],
)
def test_refusals(view, treebank, store, options, message):
    if "input" in options:
        options = {**options, "input": {"treebank": treebank, "store": store}[options["input"]]}
    with pytest.raises(BertAttnError, match=message):
        view(**options)


def test_the_command_overwrites_nothing_unasked(cli, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "view.html").write_text("mine")
    assert cli("view", f"--input={store.path}")[:2] == (0, "Page, for a browser: view-2.html\n")
    status, _, error = cli("view", f"--input={store.path}", "--output=new.html,view.html")
    assert status == 1 and "view.html exists" in error
    assert (tmp_path / "view.html").read_text() == "mine"
    assert not (tmp_path / "new.html").exists()
    assert cli("view", f"--input={store.path}", "--overwrite")[1].endswith(" view-2.html\n")
    assert (tmp_path / "view.html").read_text() == "mine"
    assert cli("view", f"--input={store.path}", "--output=view.html", "--overwrite")[0] == 0
    assert (tmp_path / "view.html").read_text().startswith("<!doctype html>")


def test_the_command_writes_a_page_and_a_figure(cli, tmp_path):
    flags = [f"--model={SMALL_MODEL}", f"--output_dir={tmp_path}/new", "--output=a.html,a.svg"]
    status, printed, _ = cli("view", "Cats purr", "1, 2", "--head=2-1", *flags)
    assert status == 0 and f"Head 2-1: {tmp_path}/new/a.svg" in printed
    assert ">Head 2-1<" in (tmp_path / "new/a.svg").read_text()
    assert ">1, 2<" in (tmp_path / "new/a.html").read_text()


def test_a_stores_page_needs_neither_jax_nor_matplotlib(store):
    script = (
        f"import sys, bert_attn_jax; bert_attn_jax.view(input={store.path!r}).html;"
        "sys.exit(bool({'jax', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Paris is the [MASK] of France.", "--keep_mask"),
        ("ฉันชอบกินข้าว วันนี้อากาศดีมาก", "100.0% of the pieces"),
        ("我们今天去公园散步。", "words are cut at spaces"),
    ],
)
def test_notes_are_in_the_terminal_and_on_the_page(cli, tmp_path, small_model, text, note):
    (tmp_path / "in.txt").write_text(text + "\n", "utf-8")
    options = {"model": small_model, "level": "word", "layers": 2, "progress": False}
    bert_attn_jax.extract(tmp_path / "in.txt", tmp_path / "store", **options)
    for given in (text, f"--input={tmp_path / 'store'}"):
        flags = (f"--model={SMALL_MODEL}", "--level=word", f"--output={tmp_path / 'page.html'}")
        status, _, printed = cli("view", given, *flags, "--overwrite")
        assert (status, printed.count(note)) == (0, 1)
        assert note in (tmp_path / "page.html").read_text("utf-8")


def test_text_that_starts_with_a_dash_is_told_its_flag(cli):
    status, _, errors = cli("view", "-5 degrees outside")
    assert status and "--text=" in errors
