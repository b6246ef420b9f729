import pytest

from bert_attn_jax.cli import flags
from bert_attn_jax.cli.main import load_command
from tests.conftest import ROOT


@pytest.mark.parametrize(
    "name", ["clark_probes", "coenen_edges", "hewitt_layers", "hewitt_ranks", "label_layers"]
)
def test_the_command_in_each_flagfile_is_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    _, _, command, *arguments = (ROOT / f"configs/{name}.flags").read_text().split("\n")[1].split()
    given = flags.parse(command, load_command(command), arguments)
    assert load_command(command).settings(**given).model.startswith("google-bert/")
