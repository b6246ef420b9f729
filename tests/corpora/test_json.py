"""JSON lists and JSON Lines, and the meaning of a record's fields."""

import json

import pytest

from bert_attn_jax.corpora import decoding, records
from tests.corpora.samples import JSON, JSON_LINES, content


@pytest.fixture
def record(read):
    def record(fields, **settings):
        [item] = read("a.jsonl", json.dumps(fields), **settings)
        return item

    return record


def test_all_layouts_agree(read):
    values = json.loads(JSON)
    clean = content(read("a.jsonl", JSON_LINES))
    for name, text in [
        ("a.json", json.dumps(values)),
        ("a.jsonl", json.dumps(values, indent=2)),
        ("a.json", JSON_LINES),
        ("a.txt", "\n".join(json.dumps(value, indent=1) for value in values)),
        ("a.jsonl", "\n".join(json.dumps(value, indent=1) for value in values)),
        ("a.txt", "\n".join(json.dumps([value]) for value in values)),
    ]:
        assert content(read(name, text)) == clean, text
    assert [sentence.line for sentence in read("a.json", JSON)] == [2, 3]


def test_words_come_before_tokens_and_tokens_before_text(record):
    fields = {"text": "a b", "tokens": ["[CLS]", "a", "b", "[SEP]"], "words": ["a", "b"], "n": 1}
    sentence = record(fields)
    assert (sentence.words, sentence.tokens, sentence.text) == (("a", "b"), None, None)
    assert sentence.fields == {"text": "a b", "tokens": fields["tokens"], "n": 1}
    assert record(fields | {"words": None}).tokens == ("[CLS]", "a", "b", "[SEP]")
    assert record(fields, text_column="text").text == "a b"
    assert record({"tokens": ["Oslo", "is"]}, text_column="tokens").words == ("Oslo", "is")


@pytest.mark.parametrize("name", ["words", "tokens"])
def test_keywords_beside_a_text_are_pointed_out(read, caplog, name):
    text = json.dumps({"text": "Figs ripen in the sun.", name: ["figs", "sun"]}) + "\n"
    sentences = read("a.jsonl", text * 2)
    assert caplog.text.count("give --text_column=text") == 1
    assert [sentence.notes for sentence in sentences] == [(records.OTHER_WORDS,)] * 2


def test_a_text_as_a_tokenizer_cuts_it_is_no_keywords(record, caplog):
    sentence = record(
        {"text": '"I can\'t," he said.', "words": ["``", "i", "ca", "n't", "he", "said"]}
    )
    assert (sentence.notes, caplog.text) == ((), "")


def test_a_list_keeps_what_pythons_json_writes(read):
    values = [{"text": "a\ud800b", "x": float("nan"), "id": 10**30}]
    [sentence] = read("a.json", json.dumps(values))
    assert (sentence.text, sentence.fields) == ("a\ufffdb", {"x": None, "id": 10**30})


def test_counts_and_ids_beside_a_text_are_mere_fields(record):
    sentence = record({"text": "a b", "words": 2, "tokens": [101, 7, 8, 102]})
    assert (sentence.text, sentence.fields) == ("a b", {"words": 2, "tokens": [101, 7, 8, 102]})


def test_pairs(record):
    sentence = record({"text": "a", "text_pair": "b"})
    assert (sentence.text, sentence.text_pair, sentence.fields) == ("a", "b", {})
    assert record({"words": ["a"], "words_pair": ["b"], "text_pair": "b"}).words_pair == ("b",)
    assert record({"text": "a", "text_pair": ""}).text_pair is None
    named = record({"Premise": "a", "other": "b"}, text_column="premise", pair_column="other")
    assert (named.text, named.text_pair) == ("a", "b")


def test_a_tree_is_used_and_kept(record):
    fields = {"heads": ["2", 0.0], "relns": ["det", "root"], "upos": ["DET", "NOUN"]}
    sentence = record({"words": ["a", "cat"], **fields})
    assert (sentence.heads, sentence.relations) == ((2, 0), ("det", "root"))
    assert sentence.upos == ("DET", "NOUN")
    assert sentence.fields == fields | {"heads": [2, 0]}
    penn = record({"words": ["a"], "upos": ["DT"], "heads": ["_"]})
    assert (penn.upos, penn.xpos, penn.heads) == (None, ("DT",), None)
    unsplit = record({"text": "a cat", "heads": [2, 0]})
    assert (unsplit.heads, unsplit.notes) == (None, (records.UNUSED_HEADS,))


def test_bare_strings_and_lists(read):
    assert [s.text for s in read("a.json", '["One here.", "Two."]')] == ["One here.", "Two."]
    assert [s.words for s in read("a.json", '[["a", "b"], ["c"]]')] == [("a", "b"), ("c",)]
    assert [s.words for s in read("a.txt", '[["a", "b"], ["c"]]\n')] == [("a", "b"), ("c",)]
    assert [s.words for s in read("a.txt", '["a", "b"]\n["c"]')] == [("a", "b"), ("c",)]
    assert [s.words for s in read("a.jsonl", '["a", "b"]')] == [("a", "b")]


def test_a_new_doc_id_starts_a_document(read):
    text = "\n".join(json.dumps({"text": "a", "doc_id": name}) for name in "xxyx")
    assert [sentence.document for sentence in read("a.jsonl", text)] == [0, 0, 1, 2]


def test_an_empty_input_is_listed(read):
    items = read("a.jsonl", '{"text": " "}\n{"words": []}\n{"text": null}\n{"words": [""]}')
    assert [item[1:3] for item in items[:3]] == [(n, "empty input") for n in (1, 2, 3)]
    assert items[3].words == ("",)


def test_surrogates_and_nan_are_mended_and_noted(read):
    text = r'{"words": ["a\ud800", "\ud83d\ude00"], "x\udc00": [NaN, {"y": -Infinity}, 1e999]}'
    [sentence] = read("a.jsonl", text)
    assert sentence.words == ("a\ufffd", "😀")
    assert sentence.fields == {"x\ufffd": [None, {"y": None}, None]}
    assert sentence.notes == (records.BAD_CHARACTER, records.NOT_FINITE)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": 7}', "expected text to be a string, but found 7"),
        ('{"text": ["a", "b"]}', "expected text to be a string"),
        ('{"words": "a b"}', "expected words to be a list of strings"),
        ('{"words": ["a", null], "text": "a"}', "expected words to be a list of strings"),
        ('{"words": ["a"], "text_pair": "b"}', "expected text_pair to be a list"),
        ('{"words": ["a", "b"], "heads": [0]}', "expected 2 heads, one for each word, but found 1"),
        ('{"words": ["a"], "heads": [0], "relns": []}', "expected 1 relns"),
        ('{"words": ["a", "b"], "heads": [1, -1]}', "but found -1"),
        ('{"words": ["a", "b"], "heads": [true, 0]}', "but found True"),
        ('{"words": ["a", "b"], "heads": [2, 1]}', "cycle"),
        ('{"text": "a", "text": "b"}', "'text' twice"),
        ('{"Text": "a", "TEXT": "b"}', "expected one field named text"),
        ('{"body": "a"}', "but found 'body'"),
        ('["One sentence.", "And its pair."]', "text and text_pair"),
        ("null", "expected an object"),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_faulty_record_stops_the_run_or_is_skipped(read, refusal, name, line, cause):
    rows = ['{"text": "ok"}', line, '{"text": "ok"}']
    text = "\n".join(rows) if name == "a.jsonl" else "[" + ",\n".join(rows) + "]"
    message = refusal(name, text)
    assert message.startswith(f"{name}:2: ")
    assert cause in message
    _, skipped, last = read(name, text, malformed="skip")
    assert (skipped.line, skipped.reason, last.text) == (2, "malformed", "ok")


def test_unknown_names_are_asked_for_even_when_skipping(refusal):
    message = refusal("a.jsonl", '{"premise": "a", "hypothesis": "b"}', malformed="skip")
    assert "found 'premise', 'hypothesis'. Choose one with --text_column" in message
    assert "--pair_column" in refusal("a.jsonl", '{"text": "a"}', pair_column="second")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "a.jsonl:2: expected JSON"),
        ("a.txt", '{"text": "a\n{"text": "b"}\n{"text": "c"}', "a.txt:1: expected JSON"),
        ("a.txt", "{'text': 'a'}", "a.txt:1: expected JSON"),
        ("a.json", '[{"text": "a"},\n{"text": b}]', "a.json:2: expected JSON"),
        ("a.json", '[{"text": "a"}\n{"text": "b"}]', "a.json:2: expected , or ]"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "found the end of the file"),
        ("a.json", '[{"text": "a", "n": ' + "1" * 5000 + "}]", "thousands of digits"),
        ("a.json", '{"data": [{"text": "a"}]}', "the list alone"),
        ("a.json", "[]", "has no sentences"),
    ],
    ids=range(9),
)
def test_broken_json_names_the_line(refusal, name, text, expected):
    assert expected in refusal(name, text)


def test_a_list_may_break_between_blocks_anywhere(read, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 5)
    values = [{"text": "é😀\\" * n, "x": [1.5e-7, True, None] * n} for n in range(1, 30)]
    found = read("a.json", json.dumps(values, indent=1))
    assert [{"text": s.text, **s.fields} for s in found] == values
    assert found[1].line - found[0].line == 8


def test_sentences_in_the_chosen_list_of_words_are_pointed_out(read, caplog):
    read("a.jsonl", '{"text": ["New York", "sleeps"]}', text_column="text")
    assert not caplog.text
    read("a.jsonl", '{"text": ["The cat sat.", "Dogs bark."]}', text_column="text")
    assert "give each a record of its own" in caplog.text
