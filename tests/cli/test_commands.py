import pkgutil
import subprocess
import sys

import pytest

import bert_attn_jax
from bert_attn_jax.cli import flags
from bert_attn_jax.cli.main import command_names, load_command
from bert_attn_jax.settings.attention import ExtractSettings
from bert_attn_jax.settings.base import declared
from bert_attn_jax.settings.flagfile import as_flagfile
from tests.conftest import ROOT


@pytest.mark.parametrize("name", command_names())
def test_each_command_has_help_and_a_script(cli, name):
    status, text, _ = cli(name, "--help")
    assert status == 0
    assert f"  bert-attn {name}" in text
    assert all(f"--{setting.name}" in text for setting in declared(load_command(name).settings))
    assert f'main("{name}")' in (ROOT / "scripts" / f"{name}.py").read_text()


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from bert_attn_jax.cli.main import run; run(['--help']);"
        " print({'jax', 'numpy', 'pyarrow', 'matplotlib', 'transformers'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_an_unknown_command_and_missing_flags(cli):
    assert "Did you mean extract?" in cli("extrct")[2]
    assert "needs --input and --output_dir" in cli("extract")[2]


def test_a_flagfile_gives_the_same_settings_back(tmp_path):
    settings = ExtractSettings(
        [tmp_path / "a, b.txt", "s3://bucket/*.txt"], tmp_path, keep_mask=True, memory_gb=0.5
    )
    (tmp_path / "flags").write_text(as_flagfile("extract", settings, {"model": settings.model}))
    given = flags.parse("extract", load_command("extract"), [f"--flagfile={tmp_path}/flags"])
    assert ExtractSettings(**given) == settings


@pytest.mark.parametrize("name", bert_attn_jax.__all__)
def test_each_public_name_is_there_and_documented(name):
    assert getattr(bert_attn_jax, name).__doc__
    assert callable(getattr(bert_attn_jax, name))


def test_no_submodule_hides_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(bert_attn_jax.__path__)}
    assert submodules.isdisjoint(bert_attn_jax.__all__)


@pytest.mark.parametrize("name", command_names())
def test_commands_have_the_same_common_flags(name):
    flags_of_it = {setting.name for setting in load_command(name).flags}
    assert "progress" in flags_of_it
    # These write no result that a report could show.
    without = ("bench", "export", "extract", "extract_attention", "parse", "report", "view")
    assert ("report" in flags_of_it) == (name not in without)
