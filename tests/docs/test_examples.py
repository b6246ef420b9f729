"""Runs each page as a reader would: its examples in order, in one folder and one Python."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.docs.pages import PAGES, blocks
from tests.docs.stand_ins import MODELS, write_corpora, write_model
from tests.scale.processes import local_environment

pytestmark = pytest.mark.torch

# Commands are logged with their time. A bare `wait` would hide the failure of a background command.
SHELL = """PS4='+ $(date +%T) '
set -euxo pipefail
wait() { for job in $(jobs -p); do builtin wait "$job"; done; }
"""

# The default rank is 128, and the published experiments go up to the real models' width.
WIDTH, PUBLISHED_WIDTH = 144, 768


def steps(page):
    for language, tag, text in blocks(page):
        if "." in tag:
            yield f"__import__('pathlib').Path({tag!r}).write_text({text!r}, 'utf-8')"
        elif language == "python":
            yield text
        elif language == "sh" and not tag:
            yield f"__import__('subprocess').run(['bash', '-c', {SHELL + text!r}], check=True)"


def script(page):
    return "\n".join(steps(page))


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return functools.cache(lambda *model: write_model(*model, tmp_path_factory.mktemp("model")))


def stock(folder, stand_in, width):
    write_corpora(folder)
    for name in ("configs", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    for name in MODELS:
        if width == WIDTH or name.endswith(("bert/bert-base-uncased", "bert/bert-base-cased")):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to(stand_in(name, width))


def run(program, folder):
    environment = local_environment() | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        # A model that has no stand-in fails at once, and is not run at its full size.
        "HF_HOME": str(folder / "no-hub"),
    }
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as reader:
        try:
            return reader.wait(timeout=1200)
        finally:
            # Whatever a failed example left running.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", list(filter(script, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_as_written(page, stand_in, tmp_path):
    stock(tmp_path, stand_in, PUBLISHED_WIDTH if page.name == "results.md" else WIDTH)
    assert run(script(page), tmp_path) == 0


@pytest.mark.parametrize(
    "example",
    ["sh\nfalse\ntrue", "sh\nfalse | true", "sh\n(sleep 0.2; false) &\nwait", "python\nmissing"],
)
def test_a_broken_example_fails(example, tmp_path):
    (tmp_path / "page.md").write_text(f"```{example}\n```\n\n```sh\ntrue\n```\n")
    assert run(script(tmp_path / "page.md"), tmp_path) == 1
