import json

import numpy as np
import pytest

from bert_attn_jax import BertAttnError, analyze
from bert_attn_jax.analyses.inputs import Setup
from bert_attn_jax.analyses.patterns import Patterns
from bert_attn_jax.numbering import head_name
from bert_attn_jax.settings.attention import AnalyzeSettings
from tests.analyses import plain

QUIET = {"analyses": "patterns", "report": False, "progress": False}


def sequences_of(model, **settings):
    setup = Setup(AnalyzeSettings(output_dir="out", **settings), model, ())
    return setup.aligner.encode(list(Patterns(setup).inputs(setup).items()))


def assert_as_by_loops(result, model, sequences):
    single, first = plain.PlainModel(model, 102), sequences[0].opening + 50
    maps = np.mean([single.attention(one) for one in sequences], axis=0)
    for name, back in {"induction": 49, "duplicate": 50, "previous": 1}.items():
        expected = np.mean([maps[..., i, i - back] for i in range(first, first + 50)], axis=0)
        np.testing.assert_allclose(result["means"][name], expected, rtol=1e-4)


def test_inputs_are_fifty_ordinary_ids_twice(small_model):
    sequences = sequences_of(small_model)
    for one in sequences:
        assert one.ids == [101, *one.ids[1:51] * 2, 102] and len(set(one.ids)) == 52
        assert small_model.tokenizer.special_ids.isdisjoint(one.ids[1:-1])
    assert len({tuple(one.ids) for one in sequences}) == 100
    assert sequences_of(small_model)[7].ids == sequences[7].ids
    assert sequences_of(small_model, seed=1)[7].ids != sequences[7].ids


def test_an_encoder(analyzed, small_model):
    result = analyzed()[0]["patterns"]
    assert_as_by_loops(result, small_model, sequences_of(small_model))
    assert result["intervals"]["induction"] and result["inputs"] == 100


def test_a_decoder_needs_no_corpus(cli, architecture, tmp_path):
    model = architecture("gpt2")
    flags = ["--analyses=patterns", f"--model={model.name}", "--max_inputs=3", "--noopening_token"]
    status, out, err = cli("analyze", *flags, f"--output_dir={tmp_path}")
    assert status == 0 and "Induction" in out, err
    result = json.loads((tmp_path / "patterns.json").read_text("utf-8"))
    assert_as_by_loops(result, model, sequences_of(model, max_inputs=3, opening_token=False))
    assert "on repeated random tokens" in (tmp_path / "report.html").read_text("utf-8")
    assert cli("analyze", f"--flagfile={tmp_path}/analyze.flags")[:2] == (0, out)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"analyses": None}, "needs --input"),
        ({"analyses": "patterns,reach"}, "needs --input"),
        ({"custom": len}, "needs --input"),
        ({"max_length": 101}, "patterns makes inputs of 102 pieces"),
    ],
)
def test_refusals(small_model, tmp_path, settings, message):
    with pytest.raises(BertAttnError, match=message):
        analyze(**{"output_dir": tmp_path / "out", "model": small_model} | QUIET | settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_gpt2_has_its_known_heads(tmp_path):
    settings = {"model": "openai-community/gpt2", "opening_token": False, "max_inputs": 10}
    means = analyze(output_dir=tmp_path, **settings, **QUIET)["patterns"]["means"]

    def above(name, least):
        return {head_name(*at) for at in np.argwhere(np.array(means[name]) > least)}

    assert above("induction", 0.7) == {"6-6", "8-11", "7-10", "6-2", "8-3"}
    assert above("duplicate", 0.55) == {"1-6", "4-1"}
    assert above("previous", 0.9) == {"5-12"}
