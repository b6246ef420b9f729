import pytest

WORDS = [("Ann", "Lee", "left", "#Oslo", "."), ("#", "1", "won")]
TAGS = [["B-PER", "I-PER", "O", "B-LOC", "O"], ["O", "O", "O"]]


def written(line, head="", between="\n"):
    blocks = (
        "".join(line.format(n=n, w=w, t=t) for n, (w, t) in enumerate(zip(*both, strict=True), 1))
        for both in zip(WORDS, TAGS, strict=True)
    )
    return head + between.join(blocks)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("eng.train", written("{w} NNP I-NP {t}\n", "-DOCSTART- -X- -X- O\n\n")),
        ("wnut.conll", written("{w}\t{t}\n", between="\t\n")),
        ("germeval.tsv", written("{n}\t{w}\t{t}\tO\n", "#\tsource\t[2009]\n")),
        ("windows.txt", written("{w}   {t} \r\n", "\ufeff", "\r\n\r\n\r\n")),
        ("header.tsv", written("{w}\t{t}\n", "Token\tner\n")),
        ("title.txt", written("{w} {t}\n", "My tagged corpus\nword ner\n")),
        ("far title.tsv", written("{w}\t{t}\n", "My corpus\t\n\t\ntoken\tner\n")),
        ("universal.iob2", written("{n}\t{w}\t{t}\t-\t-\n", "# sent_id = 1\n")),
        ("tag first.bio", written("{t}\t{w}\n")),
        ("comments.iob", written("{w} {t}\n", "# id = 1\n", "\n# id = 2\n")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_layout_gives_the_same_words_and_tags(read, name, data):
    found = read(name, data)
    assert [one.words for one in found] == WORDS
    assert [one.fields["ner"] for one in found] == TAGS


def test_conll_2003_has_its_columns_and_documents(read):
    start = "-DOCSTART- -X- -X- O\n\n"
    first, second = read("a", f"{start}EU NNP B-NP B-ORG\nacts VBZ B-VP O\n\n{start}So RB O O\n")
    assert (first.xpos, first.fields["chunk"], first.line) == (("NNP", "VBZ"), ["B-NP", "B-VP"], 3)
    assert first.document != second.document


def test_tags_may_have_no_type_but_prose_is_not_taken_for_them(read):
    assert read("a.tsv", "p53\tB\ngene\tI\nacts\tO\n")[0].fields["ner"] == ["B", "I", "O"]
    assert [one.text for one in read("a.txt", "I agree\nI refuse\n")] == ["I agree", "I refuse"]


def test_plain_tags_are_read_when_asked_for(read):
    (found,) = read("a.txt", "Cats NOUN\nsleep VERB\n", input_format="iob")
    assert (found.words, found.upos) == (("Cats", "sleep"), ("NOUN", "VERB"))


@pytest.mark.parametrize(
    ("last", "cause"),
    [("New York B-LOC", "expected 2 columns, but found 3"), ("York LOC", "such as O or B-PER")],
)
def test_a_faulty_line_is_named(refusal, read, last, cause):
    data = "Ann B-PER\nran O\n\n" * 10 + last
    message = refusal("a.txt", data)
    assert "a.txt:31" in message
    assert cause in message
    assert len(read("a.txt", data, malformed="skip")) == 11
