"""Finding files, and streaming them as one corpus."""

import gzip
import hashlib
import io
import logging
import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import fsspec
import pytest

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.errors import BertAttnError
from tests.corpora.samples import CLEAN, CONLLU, JSON_LINES, RAGANATO, SEMCOR


def texts(paths):
    return [sentence.text for sentence in open_corpus(paths)]


def test_a_folder_is_read_in_sorted_order_and_each_file_starts_a_document(write, tmp_path):
    for name in ("b.txt", "a/z.txt", "a/b/c.txt", "a.txt", ".hidden.txt", ".git/x.txt"):
        write(name, f"in {name}\n")
    corpus = open_corpus(tmp_path)
    expected = [(0, "in a/b/c.txt"), (1, "in a/z.txt"), (2, "in a.txt"), (3, "in b.txt")]
    assert [(s.document, s.text) for s in corpus] == expected
    assert [(s.document, s.text) for s in corpus] == expected


def test_paths_keep_their_order_and_globs_expand(write, tmp_path):
    for name in ("a1.txt", "a2.txt", "b.txt", "deep/er/a3.txt", "c[1].txt", "notes.md"):
        write(name, name)
    assert texts((f"{tmp_path}/b.txt", f"{tmp_path}/a?.txt")) == ["b.txt", "a1.txt", "a2.txt"]
    assert texts(f"{tmp_path}/**/a3.txt") == ["deep/er/a3.txt"]
    assert texts(f"{tmp_path}/c[1].txt") == ["c[1].txt"]
    assert texts(f"file://{tmp_path}/*.md") == ["notes.md"]


def test_what_accompanies_a_corpus_is_passed_over_and_logged(write, tmp_path, caplog):
    write("brown1/tagfiles/br-a01.gz", gzip.compress(SEMCOR.encode()))
    others = {
        "LICENSE": "Permission is granted.",
        "README.semcor3.0": b"Caf\xe9",
        "SOURCE.txt": "Fetched from somewhere.",
        "convert.py": "print(1)",
        "all.gold.key.txt": "d0.s0.t0 art%1:09:00::",
        "logo.png": bytes(100),
        "_SUCCESS": "",
        "out/analyze.run.json": "{}",
        "out/tables/heads.csv": "head,text",
    }
    for name, data in others.items():
        write(name, data)
    with caplog.at_level(logging.INFO):
        corpus = open_corpus(tmp_path)
    assert corpus.formats == ("semcor",)
    assert {str(Path(path).relative_to(tmp_path)) for path in corpus.passed_over} == set(others)
    assert "LICENSE (documentation)" in caplog.text
    assert open_corpus(f"{tmp_path}/*").files == corpus.files
    assert texts(tmp_path / "LICENSE") == ["Permission is granted."]


def test_corpora_with_names_like_documentation_are_read(write, tmp_path):
    for name in ("license_plates.txt", "source.txt", "README.jsonl"):
        write(name, '{"text": "a"}' if name.endswith("l") else "a")
    assert texts(tmp_path) == ["a"] * 3


def test_a_treebank_is_not_read_again_as_its_raw_text(write, tmp_path):
    treebank = write("dev.conllu", CONLLU)
    write("dev.txt", "Zoë ran. She won.")
    assert open_corpus(tmp_path).files == (treebank,)


def test_mixed_formats_and_repeated_files_are_read_with_a_warning(write, tmp_path, caplog):
    text = write("a.txt", "a")
    write("b.jsonl", JSON_LINES)
    assert len(list(open_corpus((tmp_path, text)))) == 4
    assert "1 as text, 1 as jsonl" in caplog.text
    assert "counted more than once" in caplog.text


def test_links_are_followed_but_not_in_circles(write, tmp_path):
    write("corpus/a.txt", "a")
    write("elsewhere/b.txt", "b")
    (tmp_path / "corpus/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "corpus/again").symlink_to(tmp_path / "corpus")
    assert texts(tmp_path / "corpus") == ["a", "b"]
    (tmp_path / "corpus/lost.txt").symlink_to(tmp_path / "nowhere")
    with pytest.raises(BertAttnError, match=r"can't read .*lost\.txt"):
        open_corpus(tmp_path / "corpus")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("{}/missing.txt", "there is no file or folder"),
        ("{}/*.conllu", "no file matches"),
        ("{}/empty", "but found no files"),
        ("{}/papers", r"but found LICENSE \(documentation\)"),
        ("", "the path is empty"),
        (os.devnull, "is none of these"),
        ("memory://nothing/here", "there is no file at"),
        ("nonsense://a/b", "can't reach"),
    ],
)
def test_a_path_with_no_corpus_is_refused(write, tmp_path, path, cause):
    (tmp_path / "empty").mkdir()
    write("papers/LICENSE", "Permission is granted.")
    with pytest.raises(BertAttnError, match=cause):
        open_corpus(path.format(tmp_path))


@pytest.mark.parametrize("name", CLEAN)
def test_standard_input_can_be_read_many_times(monkeypatch, read, name):
    format_, text = CLEAN[name]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text.encode()))))
    corpus = open_corpus("-")
    assert (corpus.files, corpus.formats) == (("<stdin>",), (format_,))
    assert list(corpus) == list(corpus) == list(open_corpus("-"))
    assert len(list(corpus)) == len(read(name, text))


def test_a_named_pipe_is_copied_and_the_copy_removed(tmp_path, monkeypatch):
    pipe, copies = tmp_path / "pipe", tmp_path / "copies"
    copies.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(copies))
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=("piped\n",), daemon=True).start()
    corpus = open_corpus(pipe)
    assert [s.text for s in corpus] == [s.text for s in corpus] == ["piped"]
    assert len(list(copies.iterdir())) == 1
    del corpus
    assert not list(copies.iterdir())


def test_urls_name_files_folders_and_globs():
    system = fsspec.filesystem("memory")
    files = {"/corpus/b.txt.gz": gzip.compress(b"b"), "/corpus/a/a.txt": b"a", "/top.txt": b"top"}
    files |= {"/corpus/README.md": b"About", "/corpus/.cache/x.txt": b"x"}
    system.pipe(files)
    try:
        assert texts("memory://corpus") == texts("memory://corpus/") == ["a", "b"]
        assert texts("memory://corpus/*.gz") == ["b"]
        assert texts("memory://top.txt") == ["top"]
        assert open_corpus("memory://top.txt").fingerprint()[0]["bytes"] == 3
    finally:
        system.rm(list(files))


def test_the_fingerprint_is_of_the_stored_bytes(write):
    data = gzip.compress(b"a\n")
    path = write("a.txt.gz", data)
    expected = {"path": path, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    assert open_corpus(path).fingerprint() == [expected]


RECORD = '{"text": "' + "word " * 400 + '"}'
SENTENCE = "<sentence><wf>" + "word " * 400 + "</wf></sentence>"


@pytest.mark.parametrize(
    ("name", "before", "each", "after"),
    [
        ("a.txt", "", "word " * 400 + "\n", ""),
        ("a.json", "[", RECORD + ",", "]"),
        ("a.tsv", "id\ttext\n", "1\t" + "word " * 400 + "\n", ""),
        ("a.conllu", "", "1\t" + "w" * 2000 + "\t_" * 8 + "\n\n", ""),
        ("a.xml", RAGANATO[: RAGANATO.index("<sentence")], SENTENCE, "</text></corpus>"),
    ],
    ids=["text", "json on one line", "tsv", "conllu", "xml on one line"],
)
def test_a_file_is_never_held_whole(write, name, before, each, after):
    corpus = open_corpus(write(name, before + each * 1500 + after))
    tracemalloc.start()
    try:
        count = sum(1 for _ in corpus)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 1500
    assert peak < len(each) * 1500 / 2


def test_reading_text_imports_nothing_heavy(write):
    script = (
        "import sys; from bert_attn_jax.corpora.corpus import open_corpus;"
        f"list(open_corpus({write('a.txt', 'a')!r}));"
        "print({'jax', 'numpy', 'pyarrow', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
