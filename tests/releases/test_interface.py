"""A program that was written against a release keeps working."""

import copy
import json
import subprocess
import sys
from collections.abc import Sequence

import pytest

import bert_attn_jax as ba
from tests.conftest import ROOT
from tests.releases import interface
from tests.releases.archive import HERE, RELEASES


def read_pin(release):
    return json.loads((HERE / release / "interface.json").read_text())


@pytest.fixture
def pinned(release):
    return read_pin(release)


def test_the_first_release_is_pinned():
    assert "0.1.0" in RELEASES


def test_functions(pinned):
    now = interface.describe_functions()
    assert list(interface.function_breaks(pinned["functions"], now, pinned["commands"])) == []
    assert issubclass(ba.BertAttnError, Exception)
    assert issubclass(ba.Store, Sequence)


@pytest.mark.slow
def test_objects(pinned, stored):
    assert list(interface.object_breaks(pinned["objects"], interface.describe_objects())) == []


def test_the_encoders_parameters(pinned, stored):
    assert interface.describe_parameters() == pinned["parameters"]


def test_commands(pinned, cli):
    now = interface.describe_commands(lambda *arguments: cli(*arguments)[1], ROOT)
    assert list(interface.command_breaks(pinned["commands"], now)) == []


@pytest.mark.slow
def test_each_script_is_its_command(pinned):
    for name in pinned["commands"]:
        command = [sys.executable, ROOT / "scripts" / f"{name}.py", "--help"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert done.stdout.startswith(f"usage: bert-attn {name} ")


def breaks_after(change):
    old = read_pin("0.1.0")
    new = copy.deepcopy(old)
    change(new)
    return [
        *interface.function_breaks(old["functions"], new["functions"], old["commands"]),
        *interface.object_breaks(old["objects"], new["objects"]),
        *interface.command_breaks(old["commands"], new["commands"]),
    ]


def argument(pin, function, name):
    return next(one for one in pin["functions"][function] if one["name"] == name)


def flags(pin, command):
    return pin["commands"][command]["flags"]


KEYWORD = {"name": "new", "kind": "keyword_only"}
OPTIONAL = {"name": "new", "kind": "positional_or_keyword", "default": 0}


def test_additions_are_no_breaks():
    def add(pin):
        pin["functions"]["new"] = [KEYWORD]
        pin["functions"]["extract"].append(KEYWORD | {"default": None})
        pin["objects"]["Item"]["head"].append(OPTIONAL)
        pin["objects"]["Item"]["new"] = None
        flags(pin, "extract")["new"] = {"takes": "N", "default": None}
        flags(pin, "extract")["dtype"]["choices"].append("new")
        cases = flags(pin, "bench")["cases"]
        for grown in (
            cases["choices"],
            cases["default"],
            argument(pin, "bench", "cases")["default"],
        ):
            grown.insert(1, "new")
        flags(pin, "bench")["repeats"]["default"] = "9"
        argument(pin, "bench", "repeats")["default"] = 9

    assert breaks_after(add) == []


BREAKS = {
    "view is gone": lambda pin: pin["functions"].pop("view"),
    "load_probe: word_vectors is gone": lambda pin: pin["functions"]["load_probe"].pop(),
    "extract: new is new and required": lambda pin: pin["functions"]["extract"].append(KEYWORD),
    "extract: its positional": lambda pin: pin["functions"]["extract"].reverse(),
    "Item.head: its positional": lambda pin: pin["objects"]["Item"]["head"].insert(0, OPTIONAL),
    "default of seed was 0": lambda pin: argument(pin, "extract", "seed").update(default=1),
    "seed lost its default": lambda pin: argument(pin, "extract", "seed").pop("default"),
    "default of cases": lambda pin: argument(pin, "bench", "cases")["default"].pop(),
    "default of baselines": lambda pin: flags(pin, "probe_structure")["baselines"][
        "default"
    ].append("none"),
    "seen.mask is gone": lambda pin: pin["objects"]["seen"].pop("mask"),
    "Item.words changed": lambda pin: pin["objects"]["Item"].update(words=[]),
    "merge is gone": lambda pin: pin["commands"].pop("merge"),
    "scripts/view.py is gone": lambda pin: pin["commands"]["view"].update(script=False),
    "view: its positionals": lambda pin: pin["commands"]["view"]["positionals"].reverse(),
    "--shard is gone": lambda pin: flags(pin, "extract").pop("shard"),
    "--dtype lost the choices": lambda pin: flags(pin, "extract")["dtype"]["choices"].pop(),
    "--input takes other values": lambda pin: flags(pin, "extract")["input"].pop("many"),
    "--new is new and required": lambda pin: flags(pin, "extract").update(new={"takes": "N"}),
}


@pytest.mark.parametrize("message", BREAKS)
def test_a_break_is_found(message):
    (found,) = breaks_after(BREAKS[message])
    assert message in found
