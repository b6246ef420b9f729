"""CSV, TSV and Parquet."""

import datetime
import decimal
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bert_attn_jax.corpora import records
from tests.corpora.samples import CSV, TSV

TEXTS = ["The café opens, they say.", '"Yes," said Zoë.']
ROWS = CSV.partition("\n")[2]


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        TSV,
        'id\ttext\tlabel\n1\tThe café opens, they say.\ta\n2\t"""Yes,"" said Zoë."\tb\n',
        'id;text;label\n1;The café opens, they say.;a\n2;"""Yes,"" said Zoë.";b\n',
        'sep=:\nid:text:label\n1:The café opens, they say.:a\n2:"""Yes,"" said Zoë.":b\n',
        'id|text|label\n1|The café opens, they say.|a\n2|"""Yes,"" said Zoë."|b\n',
        'id, text, label\n1, "The café opens, they say.", a\n2, """Yes,"" said Zoë.", b\n',
        '"id","text","label"\n' + ROWS,
        "id, TEXT ,label\n" + ROWS,
        "id,Sentence,label\n" + ROWS,
        "Survey answers,,\nExported:,today,\n,,\n" + CSV,
        "Text\n\n" + CSV,
        CSV.replace("\n2", "\n,,\n\n2") + ",,\n",
        CSV.replace("\n", ",\n"),
    ],
    ids=range(14),
)
def test_a_table_reads_alike_however_it_was_saved(read, text):
    found = read("a.csv", text)
    assert [sentence.text for sentence in found] == TEXTS
    assert [s.fields for s in found] == [{"id": "1", "label": "a"}, {"id": "2", "label": "b"}]


def test_rows_above_the_header_are_logged_and_lines_stay_true(read, caplog):
    found = read("a.csv", 'Answers\n\nid,text\n1,"two\nlines"\n2,next\n')
    assert [(s.line, s.text) for s in found] == [(4, "two\nlines"), (6, "next")]
    assert "above the header (line 1)" in caplog.text


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (['"It opens', "here", 'and closes"'], ['"It opens', "here", 'and closes"']),
        (['"Whole."', 'He said "no".'], ['"Whole."', 'He said "no".']),
        (['"Whole."', '"Also whole."'], ["Whole.", "Also whole."]),
        (['"two\nlines"', "next"], ["two\nlines", "next"]),
        (['"a\ttab"', "next"], ["a\ttab", "next"]),
        (['"', "next"], ['"', "next"]),
    ],
)
def test_quotes_in_tsv_are_marks_or_quoting_as_the_file_shows(read, rows, expected):
    for layout in ("id\ttext", "text\tid", "id\ttext\tlabel"):
        text = "\n".join([layout, *(layout.replace("text", row) for row in rows)])
        assert [sentence.text for sentence in read("a.tsv", text)] == expected, layout


def test_in_a_single_column_commas_are_text(read):
    assert [s.text for s in read("a.csv", "text\nOne, two\nThree; four\n")] == [
        "One, two",
        "Three; four",
    ]
    assert read("a.csv", 'text\n"One, ""two"""\n')[0].text == 'One, "two"'
    assert read("a.dat", "review\nOne, two\n", text_column="review")[0].text == "One, two"


def test_an_ambiguous_column_is_asked_for(read, refusal):
    text = "sentence1\tsentence2\tlabel\nA cat.\tA dog.\t0\n"
    message = refusal("a.tsv", text)
    assert "found 'sentence1', 'sentence2', 'label'" in message
    assert "--text_column" in message
    assert "named body, but found 'sentence1'" in refusal("a.tsv", text, text_column="body")
    [pair] = read("a.tsv", text, text_column="sentence1", pair_column="Sentence2")
    assert (pair.text, pair.text_pair, pair.fields) == ("A cat.", "A dog.", {"label": "0"})
    assert "two columns are named 'text'" in refusal("a.csv", "text,text\na,b\n")
    assert "two columns are named 'words'" in refusal("a.csv", 'words,words\n["a"],["b"]\n')


def test_without_a_header_columns_go_by_number(read, refusal):
    text = "x\t\tOne, two.\ny\t*\tThree, four.\n"
    assert "its number, if there is no header" in refusal("a.tsv", text)
    found = read("a.tsv", text, text_column="3")
    assert [(s.line, s.text) for s in found] == [(1, "One, two."), (2, "Three, four.")]
    assert found[1].fields == {"1": "y", "2": "*"}
    assert [s.text for s in read("a.csv", "a b,0\nc d,1\n", text_column=1)] == ["a b", "c d"]


def test_decimal_commas_do_not_pass_for_the_separator(read):
    found = read("a.csv", "1;Figs;3,5\n2;Rain;2,5\n", text_column=2)
    assert [sentence.text for sentence in found] == ["Figs", "Rain"]


@pytest.mark.parametrize(
    "text",
    [
        "A photo,image\nA letter,text\nA song,audio\nA map,image\n",
        ",review,type\n0,Figs,text\n1,Rain,text\n2,Sun,image\n",
        "review,type\n\nFigs are ripe.,text\nIt rains.,image\n",
    ],
)
def test_a_label_named_text_is_not_taken_for_a_header(refusal, text):
    assert "--text_column" in refusal("a.csv", text)


def test_unnamed_and_repeated_columns_are_kept(read):
    [sentence] = read("a.csv", ",text,x,x\n0,NA,1,2\n")
    assert (sentence.text, sentence.fields) == (
        "NA",
        {"column 1": "0", "x": "1", "x column 4": "2"},
    )


def test_a_given_delimiter(read, refusal):
    assert read("a.txt", "id~text\n1~a,b\n", delimiter="~")[0].text == "a,b"
    assert read("a.txt", "id\ttext\n1\ta\n", delimiter="tab")[0].text == "a"
    assert "one character" in refusal("a.csv", CSV, delimiter="::")


def test_lists_in_cells(read, refusal):
    text = 'words,heads\n"[\'a\', ""it\'s""]","[2, 0]"\n"[""b""]",[0]\n'
    assert [(s.words, s.heads) for s in read("a.csv", text)] == [
        (("a", "it's"), (2, 0)),
        (("b",), (0,)),
    ]
    assert "list of strings" in refusal("a.csv", "id,words\n1,[a b]\n")
    assert read("a.csv", "text,words\na b,2\n")[0].text == "a b"


@pytest.mark.parametrize("column", ["tokens", "my words"])
@pytest.mark.parametrize("written", [json.dumps, repr, lambda words: str(np.array(words))])
def test_a_list_in_the_chosen_column_is_never_read_as_text(read, refusal, column, written):
    words = ["it's", '"', "a\\b", "10 000", "...", ",", "]", "é\u200b"] * 4

    def table(cell):
        return f'id,{column}\n1,"' + cell.replace('"', '""') + '"\n'

    assert read("a.csv", table(written(words)), text_column=column)[0].words == tuple(words)
    assert "has ... in place of" in refusal(
        "a.csv", table(str(np.array(["a"] * 2000))), text_column=column
    )


@pytest.mark.parametrize("text", ["[1]", "[...]", "[sic] it was", "['Tis true] he said"])
def test_brackets_in_a_text_make_no_list(read, refusal, text):
    assert read("a.csv", f"id,text\n1,{text}\n")[0].text == text
    assert "expected text to be a string" in refusal("a.csv", "id,text\n1,['a' 'b']\n")


@pytest.mark.parametrize("text", ["0,1\npos,A cat\n", ",0,1\n0,pos,A cat\n"])
def test_the_numbers_in_a_pandas_header_are_names(read, text):
    assert [(s.line, s.text) for s in read("a.csv", text, text_column=1)] == [(2, "A cat")]


@pytest.mark.parametrize("text", ["label,review\npos,A cat\n", "Item no,Review text\n1,A cat\n"])
def test_a_header_above_a_numbered_column_is_pointed_out(read, caplog, text):
    read("a.csv", "pos,A cat\nneg,A dog\n", text_column=2)
    assert not caplog.text
    read("a.csv", text, text_column=2)
    assert "looks like a header" in caplog.text


def test_empty_cells_and_repeated_headers_are_listed(read):
    items = read("a.csv", "id,text\n1,\nid,text\n2,a\n")
    assert [item[1:3] for item in items[:2]] == [(2, "empty input"), (3, "the header row again")]


def test_the_header_of_a_joined_table_is_known_in_any_case_and_order(read, refusal):
    assert read("a.csv", "id,text\n1,a\nID,Text\n2,b\n")[1].reason == "the header row again"
    assert refusal("a.csv", "id,text\n1,a\ntext,id\nb,2\n").startswith("a.csv:3: the header row")


def test_a_cell_may_be_longer_than_the_csv_modules_limit(read):
    assert len(read("a.csv", "id,text\n1," + "a" * 200_000)[0].text) == 200_000


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,One, two,c", "expected 3 columns, but found 4"),
        ("No id,c", "expected 3 columns, but found 2"),
        ('3,"Yes" he said,c', "quoted cell"),
    ],
)
def test_a_faulty_row_stops_the_run_or_is_skipped(read, refusal, row, cause):
    text = f"{CSV}{row}\n4,Last,d\n"
    assert refusal("a.csv", text).startswith("a.csv:4: ")
    *_, skipped, last = read("a.csv", text, malformed="skip")
    assert (skipped.line, last.text) == (4, "Last")
    assert cause in skipped.detail


def test_an_unclosed_quote_is_refused_since_it_would_swallow_rows(refusal):
    text = f'{CSV}3,"Open,c\n4,Last,d\n'
    for malformed in ("error", "skip"):
        message = refusal("a.csv", text, malformed=malformed)
        assert message.startswith("a.csv:4: ")
        assert "line 5" in message


def parquet(columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=1)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.parquet", "part-0"])
def test_parquet_keeps_other_columns_as_json(read, name):
    columns = {
        "Text": pa.array(["One.", None]).dictionary_encode(),
        "score": [float("nan"), 1.0],
        "day": [datetime.date(2020, 1, 2), None],
        "time": pa.array([1, 2], pa.timestamp("ns")),
        "price": [decimal.Decimal("1.50"), None],
        "blob": [b"\xff", b"a"],
        "more": [{"tags": [1, 2]}, None],
    }
    first, second = read(name, parquet(columns))
    assert (first.line, first.text) == (1, "One.")
    assert first.notes == (records.NOT_FINITE, records.NOT_TEXT)
    assert first.fields == {
        "score": None,
        "day": "2020-01-02",
        "time": "1970-01-01 00:00:00.000000001",
        "price": "1.50",
        "blob": "/w==",
        "more": {"tags": [1, 2]},
    }
    assert (second.line, second.reason) == (2, "empty input")


def test_parquet_with_words_and_trees(read):
    [sentence] = read("a.parquet", parquet({"words": [["a", "cat"]], "heads": [[2, 0]]}))
    assert (sentence.words, sentence.heads) == (("a", "cat"), (2, 0))


def test_parquet_refusals(read, refusal):
    data = parquet({"title": ["a"], "body": ["b"]})
    assert "found 'title', 'body'. Choose one with --text_column" in refusal("a.parquet", data)
    assert read("a.parquet", data, text_column="body")[0].text == "b"
    assert "damaged or cut short" in refusal("a.parquet", data[:-20])
    assert "expected Parquet" in refusal("a.parquet", "Just text.")
    assert "is a Parquet file" in refusal("a.parquet", data, input_format="csv")
    assert "has no sentences" in refusal("a.parquet", parquet({"text": pa.array([], pa.string())}))
