"""A flagfile repeats any run, and a command that we print can be pasted into a shell."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_attn_jax import BertAttnError, open_store
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.main import load_command
from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.settings.attention import ExtractSettings
from bert_attn_jax.settings.flagfile import as_flagfile
from bert_attn_jax.settings.geometry import AtlasSettings
from tests.conftest import ROOT, SMALL_MODEL

NOT_UTF8 = os.fsdecode(b"caf\xe9")
NAMES = ["a\nb", "a\rb", "end ", " start", "a, b", 'a"b', "a\\nb", "北京\u2028", NOT_UTF8]


def read(path, command="extract", *more):
    return flags.parse(command, load_command(command), [f"--flagfile={path}", *more])


def through_flagfile(command, chosen, path):
    Path(path).write_bytes(as_flagfile(command, chosen, {"model": chosen.model}).encode())
    return type(chosen)(**read(path, command))


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_any_path_and_any_text_come_back(tmp_path, name):
    path = tmp_path / name
    for inputs in ([path], [path, tmp_path / "other", path]):
        chosen = ExtractSettings(inputs, path, text_column=name, delimiter="\t")
        assert through_flagfile("extract", chosen, f"{path}.flags") == chosen


@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.text(' \t\r\n,"\\#=-aé\x85', min_size=1), min_size=1))
def test_any_list_of_words_comes_back(tmp_path_factory, words):
    chosen = AtlasSettings(words=words, input="/in", output_dir="/out", text_column=words[0])
    assert through_flagfile("atlas", chosen, tmp_path_factory.getbasetemp() / "flags") == chosen


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["it's $HOME; out ", f"two\nlines\\ '{NOT_UTF8}"], ids=ascii)
def test_a_sharded_table_is_merged_by_the_command_that_is_printed(
    cli, small_model, tmp_path, monkeypatch, name
):
    monkeypatch.setattr("bert_attn_jax.pipelines.extract.load_model", lambda _: small_model)
    table, folder = tmp_path / "a, b\n.tsv", tmp_path / name
    table.write_text("id\ttext\n1\tYes, no, yes\n")
    given = [f"--input={table}", f"--output_dir={folder}", f"--model={SMALL_MODEL}"]
    status, said, error = cli("extract", *given, "--delimiter=\t", "--shard=0/1")
    assert status == 0, error
    echo = r"""bert-attn() { printf '%s\0' "$@"; };""" + said.splitlines()[-1]
    words = subprocess.run(["bash", "-c", echo], capture_output=True, check=True).stdout
    assert words == b"merge\0" + bytes(folder) + b"\0"
    status, _, error = cli("merge", folder)
    assert status == 0, error
    assert list(open_store(folder.rename(tmp_path / "store"))[0].labels[1:-1]) == [
        "yes",
        ",",
        "no",
        ",",
        "yes",
    ]


def test_a_glob_is_repeated_from_a_folder_with_brackets(tmp_path, monkeypatch):
    (tmp_path / "run[1]").mkdir()
    (tmp_path / "run[1]/a.txt").write_text("A cat sat.\n")
    monkeypatch.chdir(tmp_path / "run[1]")
    again = through_flagfile("extract", ExtractSettings("*.txt", "out"), tmp_path / "flags")
    monkeypatch.chdir(tmp_path)
    assert [one.text for one in open_corpus(again.input, again)] == ["A cat sat."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flagfile_as_people_save_it(tmp_path, encoding):
    (tmp_path / "inner").write_text(f"--seed=3\n--flagfile={tmp_path}/outer\n--level=word")
    lines = ["# Notes", "  --input=é.txt, b.txt  ", "", "// More", f"--flagfile={tmp_path}/inner "]
    lines += ["--output_dir=C:\\new", "--text_column='a'", "--delimiter=\t"]
    (tmp_path / "outer").write_bytes("\r\n".join(lines).encode(encoding))
    assert read(tmp_path / "outer", "extract", "--seed", "4") == {
        "input": ["é.txt", "b.txt"],
        "output_dir": "C:\\new",
        "text_column": "'a'",
        "delimiter": "\t",
        "level": "word",
        "seed": 4,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"--seed=1\n--text_column=caf\xe9", "flags:2: a flagfile must be saved as UTF-8"),
        (b'"--input=C:\\data"', "flags:1: a flag in quotes must be a JSON string"),
        (b'"--input=a\\nb"', "--input has a line break"),
        (b"--flagfile=/no/such", "can't read the flagfile /no/such: No such file"),
        (b"--flagfile", "--flagfile needs a value"),
    ],
)
def test_a_bad_flagfile_is_named(tmp_path, content, message):
    (tmp_path / "flags").write_bytes(content)
    with pytest.raises(BertAttnError, match=message):
        read(tmp_path / "flags")


def test_a_pipe_gets_utf8_whatever_the_code_page():
    code = (
        "from bert_attn_jax.cli import main;"
        " main._dispatch = lambda _: print('\\u5317 caf\\udce9'); main.main()"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env=environment, cwd=ROOT
    )
    assert (done.stdout.decode().strip(), done.stderr) == ("北 caf\\udce9", b"")
