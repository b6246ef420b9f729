import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from bert_attn_jax import BertAttnError, attend, contrast
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.experiments.conditions import Moments, difference, overall
from bert_attn_jax.experiments.stimuli import Stimuli, stimulus_of
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.experiments import ContrastSettings
from tests.experiments.conftest import QUIET


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def weights_in(folder):
    rows = rows_of(folder / "contrast_rows.csv")
    return np.array([[float(v) for k, v in row.items() if k.startswith("L")] for row in rows])


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def contrasted(small_model, stimuli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contrasted")
    return contrast(stimuli, folder, model=small_model, **QUIET), folder


@pytest.fixture
def read(small_model, tmp_path):
    """From rows to the pieces of each one's source and target, or to why it is skipped."""

    def pieces(rows, model=small_model, **settings):
        chosen = ContrastSettings(write(tmp_path / "in.jsonl", rows), tmp_path, **settings)
        found = []
        for row in Stimuli(open_corpus(chosen.input, chosen), model, chosen):
            if isinstance(row, Skipped):
                found.append(row.reason)
                continue
            [encoded] = Aligner(model, chosen).encode([row])
            spelled = model.tokenizer.pieces(encoded.ids)
            found.append(
                [" ".join(f"{spelled[at]}" for at in its) for its in stimulus_of(row).pieces]
            )
        return found

    return pieces


def test_weights_and_tests_against_the_maps_and_scipy(contrasted, small_model, stimuli):
    (result, folder), weights = contrasted, []
    for row in rows_of(stimuli):
        item = attend(row["text"], model=small_model)
        source, target = (list(item.labels).index(row[key]) for key in ("source", "target"))
        weights.append(item.attention[:, :, source, target])
    np.testing.assert_allclose(weights_in(folder), np.reshape(weights, (24, 4)), atol=1e-5)
    near, far = np.float64(weights[::2]), np.float64(weights[1::2])
    test = stats.ttest_rel(far, near)
    assert (result["items"], result["rows"], list(result["means"])) == (12, 24, ["near", "far"])
    np.testing.assert_allclose(result["means"]["far"], far.mean(0), atol=1e-5)
    np.testing.assert_allclose(result["difference"], (far - near).mean(0), atol=1e-5)
    np.testing.assert_allclose(result["p"], test.pvalue, rtol=1e-2)
    q = stats.false_discovery_control(test.pvalue.ravel())
    np.testing.assert_allclose(np.ravel(result["q"]), q, rtol=1e-2)
    assert len(result["examples"]) == 12 and len({one["item"] for one in result["examples"]}) == 6


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_a_phrase_is_a_mean_of_its_rows_and_a_sum_of_its_columns(small_model, tmp_path, pooling):
    row = {"text": "An old man (so unflappable) sat.", "source": "unflappable", "target": "old man"}
    table = write(tmp_path / "in.jsonl", [row])
    result = contrast(
        table, tmp_path / "out", model=small_model, pooling=pooling, examples=0, **QUIET
    )
    maps = attend(row["text"], model=small_model).attention[:, :, 6:10, 2:4].sum(-1)
    expected = maps.mean(-1) if pooling == "mean" else maps[..., 0]
    np.testing.assert_allclose(result["means"]["all"], expected, atol=1e-5)
    assert result["difference"] is result["p"] is None
    assert not any("unflappable" in path.read_text() for path in (tmp_path / "out").glob("*.*[vn]"))


def test_other_forms_of_the_table_give_the_same(contrasted, small_model, stimuli, tmp_path):
    rows = rows_of(stimuli)
    # One condition after the other, with typed numbers, and the words of one given by offsets.
    typed = [
        {"Sentence": r["text"], "Item": float(r["item"]), "Condition": r["condition"]}
        | {"Source-Offset": r["text"].index("ran"), "TARGET": r["target"].upper()}
        for r in rows[::2] + rows[1::2]
    ]
    typed[-1]["Condition"] = "Far"
    pq.write_table(pa.Table.from_pylist(typed), tmp_path / "in.parquet")
    result = contrast(tmp_path / "in.parquet", tmp_path / "out", model=small_model, **QUIET)
    np.testing.assert_allclose(result["difference"], contrasted[0]["difference"], atol=1e-6)
    np.testing.assert_allclose(result["p"], contrasted[0]["p"], rtol=1e-2)


def test_without_items_with_repeats_and_with_three_conditions(
    contrasted, small_model, stimuli, tmp_path
):
    weights, rows = weights_in(contrasted[1]), rows_of(stimuli)

    def run(name, changed):
        table = write(tmp_path / f"{name}.jsonl", [r | changed(at) for at, r in enumerate(rows)])
        return contrast(table, tmp_path / name, model=small_model, **QUIET)

    welch = run("welch", lambda at: {"item": None})
    expected = stats.ttest_ind(weights[1::2], weights[::2], equal_var=False).pvalue
    np.testing.assert_allclose(np.ravel(welch["p"]), expected, rtol=1e-2)
    assert (welch["paired"], welch["test"]) == (False, "Welch's t-test")

    repeated, by_item = (
        run("repeated", lambda at: {"item": at // 4}),
        weights.reshape(6, 2, 2, 4).mean(1),
    )
    expected = stats.ttest_rel(by_item[:, 1], by_item[:, 0]).pvalue
    np.testing.assert_allclose(np.ravel(repeated["p"]), expected, rtol=1e-2)

    three = run("three", lambda at: {"item": at // 3, "condition": "zyx"[at % 3]})
    assert [pair["first"] + pair["second"] for pair in three["pairs"]] == ["zy", "zx", "yx"]
    expected = stats.ttest_rel(weights[2::3], weights[1::3]).pvalue
    np.testing.assert_allclose(np.ravel(three["pairs"][2]["p"]), expected, rtol=1e-2)
    spread = np.ptp(weights.reshape(8, 3, 4).mean(0), axis=0)
    np.testing.assert_allclose(np.ravel(three["difference"]), spread, atol=1e-5)


def test_with_shuffled_conditions_one_p_value_in_twenty_is_below_5_percent(small_model, tmp_path):
    sentences = [one.words for one in open_corpus(SAMPLE_PATH) if 3 < len(one.words) < 14][:96]
    rows = [{"words": w, "source_offset": 0, "target_offset": len(w[0]) + 1} for w in sentences]
    contrast(write(tmp_path / "in.jsonl", rows), tmp_path / "out", model=small_model, **QUIET)
    weights, random = weights_in(tmp_path / "out"), np.random.default_rng(0)
    for size in (2, 3):
        items = weights[: len(weights) // size * size].reshape(-1, size, 4)
        shuffled = np.stack([[random.permutation(one) for one in items] for _ in range(1000)], 2)
        moments = Moments(size, (1000, 4), paired=True)
        moments.add_items(shuffled)
        p = (difference(moments, 0, 1) if size == 2 else overall(moments)).p
        assert np.mean(p < 0.05) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize(
    ("text", "source", "target", "pieces"),
    [
        ('"Cat," said the bobcat.', "cat", "bobcat", ["cat", "bobcat"]),
        ("The man saw the cat's  toy", "the", "cat's toy", ["the", "cat ' s toy"]),
        ("A well-known U.S. city.", "known", "U.S.", ["known", "u . s ."]),
        ("Zoë met\t(Zoe), no?", "Zoë", "?", ["zoe", "?"]),
        ("Zoe\u0308 isn’t here", "Zoë", "isn't", ["zoe", "isn ’ t"]),
        ("我在北京的大学", "北京", "大学", ["北 京", "大 学"]),
    ],
)
def test_words_are_matched_whole_and_apart_from_punctuation(
    read, small_model, text, source, target, pieces
):
    [found] = read([{"text": text, "source": source, "target": target}])
    assert [one.replace(" ##", "") for one in found] == pieces


def test_byte_level_pieces_word_lists_and_pairs(read, architecture):
    model, words = architecture("modernbert"), {"source": "cat", "target": "the"}
    assert read(
        [
            {"text": "(cat),  the.", **words},
            {"words": ["cat", "", "the", "end"], **words},
            {"text": "a cat!", "text_pair": "to the.", **words},
        ],
        model,
    ) == [["c a t", "Ġthe"], ["Ġc a t", "Ġthe"], ["Ġc a t", "Ġthe"]]


def test_only_the_one_space_before_a_word_is_a_part_of_it(read, architecture):
    rows = [
        {"text": text, "source": "Al", "target": "a"} for text in ("So Al\n\na \n", "x\tAl  a ")
    ]
    assert read(rows, architecture("modernbert")) == [["Ġ A l", "a"], ["A l", "Ġa"]]


def test_an_unnamed_column_stands_for_no_other(read):
    assert read([{"": 0, "text": "A dog ran.", "source": "ran", "target": "dog"}]) == [
        ["ran", "dog"]
    ]


def test_offsets_as_in_gap(read):
    text = "Ann told Bea that she saw Ann, as she said."
    row = {"Text": text, "Pronoun": "she", "Pronoun-offset": 34, "A": "Ann", "A-offset": "26"}
    for columns in (("Pronoun", "A"), ("Pronoun-offset", "A-offset")):
        assert read([row], source_column=columns[0], target_column=columns[1]) == [["she", "ann"]]
    with pytest.raises(
        BertAttnError, match=r"at character 27, counted from 0, .* It starts at 0, 26"
    ):
        read([row | {"A-offset": 27}], source_column="Pronoun", target_column="A")


GOOD = {"text": "The dog saw a cat.", "source": "saw", "target": "cat", "item": 1, "condition": "a"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"target": "ca"}, "target 'ca' is not a whole word"),
        ({"text": "A cat saw a cat."}, "target 'cat' occurs 2 times, first at characters 2 and 12"),
        ({"source": " "}, "expected a word in source, but it is empty"),
        ({"source_offset": "x"}, "expected source_offset to be a whole number"),
        ({"source": None, "source_offset": 5}, "expected source to start at character 5"),
        ({"target": "he", "target_offset": 1}, "expected target 'he' as a whole word at"),
        ({"item": None}, "item is empty"),
        ({"condition": ""}, "condition is empty"),
        ({"item": 2, "condition": "a"}, "item '2' has no usable row under 'b', .*jsonl:2"),
    ],
)
def test_a_bad_row_is_named_or_skipped(read, fault, message):
    rows = [GOOD, GOOD | {"condition": "b"}, GOOD | fault]
    with pytest.raises(BertAttnError, match=rf"in\.jsonl:3: {message}"):
        read(rows)
    assert [isinstance(one, str) for one in read(rows, malformed="skip")] == [False, False, True]


def test_a_skipped_row_takes_its_partner_along_and_both_are_listed(small_model, stimuli, tmp_path):
    rows = rows_of(stimuli)
    rows[0]["target"] = "missing"
    table = write(tmp_path / "in.jsonl", rows)
    result = contrast(table, tmp_path / "out", model=small_model, malformed="skip", **QUIET)
    assert (result["items"], result["conditions"]) == (11, ["near", "far"])
    assert [row["line"] for row in rows_of(tmp_path / "out" / "contrast.skipped.csv")] == ["1", "2"]


def test_long_rows(read):
    rows = [GOOD, GOOD | {"condition": "b", "text": "The old dog saw a very big cat."}]
    assert read(rows, max_length=8) == [
        "its item has no row under some condition",
        "longer than 8 pieces (see --long_inputs)",
    ]
    rows = [
        {"text": "We saw an unflappable cat.", "source": "saw", "target": t}
        for t in ("an", "an unflappable", "cat")
    ]
    cut = "the source or the target was cut off at --max_length"
    assert read(rows, max_length=7, long_inputs="truncate") == [["saw", "an"], cut, cut]
    with pytest.raises(BertAttnError, match="could part a source from its target"):
        read(rows, long_inputs="split")


def test_a_decoder_cannot_attend_ahead(read, architecture):
    with pytest.raises(BertAttnError, match="attends only backwards"):
        read([GOOD], architecture("gpt2"))
    assert read([GOOD | {"target": "dog"}], architecture("gpt2")) == [["Ġs a w", "Ġd o g"]]


def test_wrong_columns(read):
    with pytest.raises(BertAttnError, match=r"named verb, but found 'source'.*--source_column"):
        read([GOOD], source_column="verb", malformed="skip")
    with pytest.raises(BertAttnError, match=r"named set, but found.*--item_column"):
        read([GOOD], item_column="set")
    with pytest.raises(
        BertAttnError, match=r"jsonl:2: item '1' has two conditions that differ only"
    ):
        read([GOOD | {"condition": "AA"}, GOOD | {"condition": "Aa"}])
    with pytest.raises(BertAttnError, match="two columns are named 'target'"):
        read([GOOD | {"target column 7": "dog"}])
    with pytest.raises(BertAttnError, match=r"jsonl:101: .* limit of 100 conditions"):
        read([GOOD | {"condition": number} for number in range(200)])
