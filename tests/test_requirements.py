import tomllib

import pytest
from packaging.requirements import Requirement

from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("name", "version"),
    [("flax", "0.12.0"), ("jax", "0.12.2"), ("tokenizers", "1.0.0"), ("transformers", "5.2.0")],
)
def test_a_version_that_is_known_to_fail_cannot_be_installed(name, version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = {one.name: one.specifier for one in map(Requirement, project["dependencies"])}
    assert version not in allowed[name]
