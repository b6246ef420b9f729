"""A list may be written in Python as on the command line."""

from pathlib import Path

import pytest

from bert_attn_jax import BertAttnError
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.main import command_names, load_command
from bert_attn_jax.settings.attention import AnalyzeSettings
from bert_attn_jax.settings.geometry import AtlasSettings
from bert_attn_jax.settings.pages import ViewSettings

LISTS = [
    pytest.param(name, setting, id=f"{name}-{setting.name}")
    for name in command_names()
    for setting in load_command(name).flags
    if setting.many
]


@pytest.mark.parametrize(("name", "setting"), LISTS)
def test_each_list_is_read_as_its_flag_is(name, setting):
    command = load_command(name)
    values = setting.choices[:2] or ((1.5, 2.0) if setting.kind is float else ("a.txt", "b.txt"))
    given = {one.name: "x" for one in command.flags if one.required}
    given[setting.name] = f"{values[0]}, {values[1]}"
    as_flags = flags.parse(name, command, [f"--{key}={value}" for key, value in given.items()])
    assert getattr(command.settings(**given), setting.name) == values
    assert tuple(as_flags[setting.name]) == values


def test_one_value_with_a_comma_stays_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v1.0,v2.0").mkdir()
    Path("v1.0,v2.0/a.py").touch()
    for path in ("v1.0,v2.0", "v1.0,v2.0/*.py", "s3://bucket/a,b.txt", Path("a.txt,b.txt")):
        assert AnalyzeSettings(path, "out").input == (str(path),)
    custom = AnalyzeSettings("in", "out", custom="v1.0,v2.0/a.py:f").custom
    assert custom == (f"{tmp_path}/v1.0,v2.0/a.py:f",)
    assert ViewSettings("a, b", output="cats, dogs.html").output == ("cats, dogs.html",)
    assert ViewSettings("a, b").text == "a, b"
    for words, expected in ((",", ","), (["1,000"], "1,000"), ('"1,000"', "1,000"), ('"', '"')):
        assert AtlasSettings(words=words, input="in", output_dir="out").words == (expected,)


def test_a_wrong_value_in_a_list_is_named():
    with pytest.raises(BertAttnError, match="but is 'sintax'"):
        AnalyzeSettings("in", "out", analyses="surface,sintax")
