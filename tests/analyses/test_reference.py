"""Public corpora, beside answers that were made independently with PyTorch and NumPy."""

import json

import pytest

from bert_attn_jax import analyze

_LARGE_MODEL = pytest.mark.reference


def assert_holds(found, expected, where=""):
    """Counts and names are equal, and scores are within 0.002."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}/{place}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=0.002), where
    else:
        assert found == expected, where


@pytest.mark.parametrize(
    ("answer", "corpus"),
    [
        pytest.param("distances_wiki", "wiki/articles.txt", marks=pytest.mark.slow),
        pytest.param("surface_wiki", "wiki/articles.txt", marks=_LARGE_MODEL),
        pytest.param("syntax_gum_stanford", "gum_stanford/eval.conll.gz", marks=_LARGE_MODEL),
        pytest.param("syntax_ewt_dev", "ewt/dev.conllu.gz", marks=_LARGE_MODEL),
        pytest.param("syntax_ewt_dev_modernbert", "ewt/dev.conllu.gz", marks=_LARGE_MODEL),
        pytest.param("syntax_ewt_dev_gpt2", "ewt/dev.conllu.gz", marks=_LARGE_MODEL),
        pytest.param("coreference_ontogum_dev", "ontogum/dev.conllu.gz", marks=_LARGE_MODEL),
    ],
)
def test_independent_answer(shared, tmp_path, answer, corpus):
    expected = json.loads((shared / "reference" / f"{answer}.json").read_text("utf-8"))
    name = answer.partition("_")[0]
    settings = {"model": expected["model"], "analyses": name, "examples": 0, "report": False}
    found = analyze(shared / "data" / corpus, tmp_path, **settings)[name]
    assert_holds(found, expected)
    if name == "syntax":
        assert found["relations"].keys() == expected["relations"].keys()
