import json
import runpy
import sys

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, attend, extract_attention
from tests.conftest import ROOT, SMALL_MODEL

WORDS = ["The", "unflappable", "cat", "slept"]
PIECES = ["[CLS]", "the", "un", "##fl", "##app", "##able", "cat", "slept", "[SEP]"]
PAIR = ["[CLS]", "who", "sat", "[SEP]", "a", "cat", "[SEP]"]
EXAMPLES = [
    {"text": "Who sat?", "id": 7, "tags": [{"deep": None}]},
    # The treebank that came with the original tool has dummy labels, which are no tree.
    {"words": WORDS, "heads": [-1, 1, 1, 9], "relns": ["a", "b", "c", "d"]},
    {"words": ["a"] * 127},
    {"tokens": PAIR, "text": "not this"},
]
# Half a step of float16, on top of float32's own noise.
ROUNDING = {"atol": 2e-5, "rtol": 2**-11}


@pytest.fixture
def run(tmp_path, small_model, load):
    def run(examples, model=small_model, **settings):
        (tmp_path / "data.json").write_text(json.dumps(examples))
        path = extract_attention(tmp_path / "data.json", model, **settings)
        assert path == str(tmp_path / "data_attn.pkl")
        return load(path)

    return run


def test_examples_keep_their_order_and_fields_and_gain_maps(run, small_model, caplog):
    found = run(EXAMPLES)
    assert type(found) is list
    assert (
        "skipped 1, at index 2: longer than 128 pieces (see --max_sequence_length)" in caplog.text
    )
    expected = [
        attend("Who sat?", model=small_model),
        attend(WORDS, model=small_model),
        attend("who sat", "a cat", model=small_model, segment_ids="zeros"),
    ]
    for example, given, item in zip(found, [*EXAMPLES[:2], EXAMPLES[3]], expected, strict=True):
        maps = example.pop("attns")
        assert example == given | {"tokens": item.tokens}
        assert (maps.dtype, maps.flags.writeable) == (np.float16, True)
        np.testing.assert_allclose(maps, item.attention, **ROUNDING)


def test_a_word_attends_as_its_first_piece_and_receives_the_sum(run, small_model):
    words, text = run([{"words": WORDS}, {"text": " ".join(WORDS)}], word_level=True)
    assert words["tokens"] == PIECES
    assert text["words"] == WORDS
    starts = [0, 1, 2, 6, 7, 8]
    pieces = attend(WORDS, model=small_model).attention
    expected = np.add.reduceat(pieces[:, :, starts], starts, axis=-1)
    np.testing.assert_allclose(words["attns"], expected, **ROUNDING)
    np.testing.assert_allclose(text["attns"], expected, **ROUNDING)


def test_beside_tokens_words_only_group_them(run, small_model):
    masked = ["[CLS]", "who", "[MASK]", "[SEP]"]
    (example,) = run([{"words": ["who", "sat"], "tokens": masked}], word_level=True)
    assert example["tokens"] == masked
    expected = attend("who [MASK]", model=small_model, keep_mask=True).attention
    np.testing.assert_allclose(example["attns"], expected, **ROUNDING)
    with pytest.raises(BertAttnError, match=r"the words make 9 pieces.* 4 tokens"):
        run([{"words": WORDS, "tokens": masked}], word_level=True)


def test_chunks_and_batches_change_nothing(run, monkeypatch):
    whole = run(EXAMPLES)
    monkeypatch.setattr("bert_attn_jax.compat.examples._CHUNK_BYTES", 200_000)
    for ours, theirs in zip(run(EXAMPLES, batch_size=1), whole, strict=True):
        np.testing.assert_allclose(ours.pop("attns"), theirs.pop("attns"), atol=1e-3)
        assert ours == theirs


def test_the_flag_decides_the_casing_and_a_mismatch_is_pointed_out(run, small_model, caplog):
    assert run([{"text": "Café cat"}])[0]["tokens"][1:3] == ["cafe", "cat"]
    assert "cased" not in caplog.text
    assert run([{"text": "Café cat"}], cased=True)[0]["tokens"][1:3] == ["[UNK]", "cat"]
    assert "Leave out --cased" in caplog.text
    cased = small_model.tokenizer.with_lower_casing(False)
    assert cased.with_lower_casing(True).backend.encode("Café").tokens[1] == "cafe"


def test_a_tokenizer_with_no_lower_casing_is_left_alone(miniature):
    tokenizer = miniature("roberta").tokenizer
    assert tokenizer.with_lower_casing(True) is tokenizer


@pytest.mark.parametrize(
    ("examples", "settings", "message"),
    [
        ([{"text": "a"}, {"sentence": "b"}], {}, "data.json:1: expected an object with text, "),
        ([{"words": "a b"}], {}, "expected words to be a list of strings, but found 'a b'"),
        ([{"tokens": ["The"]}], {}, "the token 'The' is not in the model's vocabulary"),
        ([], {}, "no usable input: it is empty"),
        ([{"words": WORDS}], {"max_sequence_length": 8}, "no usable input: 1 longer than 8"),
        ([{"text": "a"}], {"max_sequence_length": 513}, "takes at most 512"),
    ],
)
def test_a_refusal_leaves_the_earlier_pickle_whole(run, tmp_path, examples, settings, message):
    (tmp_path / "data_attn.pkl").write_text("earlier")
    with pytest.raises(BertAttnError, match=message):
        run(examples, **settings)
    assert (tmp_path / "data_attn.pkl").read_text() == "earlier"


def test_too_little_disk_stops_it_before_it_starts(run, monkeypatch):
    monkeypatch.setattr("bert_attn_jax.files.Folder.free_bytes", lambda _: 100)
    with pytest.raises(BertAttnError, match=r"needs about .* 100 bytes free"):
        run(EXAMPLES)


@pytest.fixture
def script(monkeypatch, capsys):
    def script(*arguments):
        monkeypatch.setattr(sys, "argv", ["extract_attention.py", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / "scripts/extract_attention.py"), run_name="__main__")
        return stop.value.code, capsys.readouterr().err

    return script


@pytest.mark.parametrize("flag", ["--preprocessed-data-file", "--preprocessed_data_file"])
def test_the_script_takes_the_original_command_line(script, tmp_path, load, flag):
    path = tmp_path / "my-data.json.d" / "dev.txt"
    path.parent.mkdir()
    path.write_text("Cats 2-nsubj\nsleep 0-root\n")
    rest = ["--max_sequence_length", "64", "--batch_size=16", "--word_level"]
    assert script(flag, path, f"--bert-dir={SMALL_MODEL}", *rest)[0] == 0
    (example,) = load(path.with_name("dev_attn.pkl"))
    assert example.pop("attns").shape == (2, 2, 4, 4)
    assert example == {
        "words": ["Cats", "sleep"],
        "heads": [2, 0],
        "relns": ["nsubj", "root"],
        "tokens": ["[CLS]", "cats", "sleep", "[SEP]"],
    }


def test_a_tensorflow_checkpoint_is_told_its_twin(script, tmp_path):
    (tmp_path / "a.json").write_text('[{"text": "a"}]')
    folder = tmp_path / "uncased_L-12_H-768_A-12"
    folder.mkdir()
    (folder / "bert_model.ckpt.index").touch()
    status, error = script("--preprocessed-data-file", tmp_path / "a.json", "--bert-dir", folder)
    assert status == 1
    assert "google-bert/bert-base-uncased" in error


@pytest.mark.torch
def test_a_pair_of_segments_equals_pytorch_with_segment_ids_of_zero(run):
    import torch
    from transformers import AutoModel, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(SMALL_MODEL).convert_tokens_to_ids(PAIR)
    model = AutoModel.from_pretrained(SMALL_MODEL, attn_implementation="eager")
    with torch.no_grad():
        expected = torch.cat(model(torch.tensor([ids]), output_attentions=True).attentions)
    np.testing.assert_allclose(run([{"tokens": PAIR}])[0]["attns"], expected.numpy(), **ROUNDING)
