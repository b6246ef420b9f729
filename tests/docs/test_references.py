"""Whatever the manual points to exists."""

import re
import tomllib

import pytest

from bert_attn_jax.cli import flags
from bert_attn_jax.cli.commands import COMMANDS
from tests.conftest import ROOT
from tests.docs.pages import PAGES, blocks, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Of SLURM, and of the checks in bert_attn_jax.benchmarks, which are no commands.
OTHER_PROGRAMS_FLAGS = {"gpus", "logdir", "stages", "seconds", "allow_cpu", "tiny", "help"}


def anchors(page):
    titles = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page_and_command():
    readme = prose(PAGES[0])
    assert not [page for page in PAGES[1:] if f"(docs/{page.name})" not in readme]
    assert [name for name in COMMANDS if f"`{name}`" not in readme] == ["extract_attention"]


@each_page
def test_flags_in_prose_exist(page):
    helps = "".join(flags.help_text(name, command) for name, command in COMMANDS.items())
    known = {*re.findall(r"--(\w+)", helps), *OTHER_PROGRAMS_FLAGS}
    if page.name == "migrating.md":
        known |= {"bert", "debug"}
    assert not set(re.findall(r"--([a-z]\w*)", prose(page))) - known


@each_page
def test_every_block_is_run_or_is_of_a_kind_that_cannot_be(page):
    for language, tag, text in blocks(page):
        assert language in ("sh", "python", "csv", "json", "latex", "text")
        if tag == "cluster":
            assert re.search("sbatch|srun|mpirun|gcloud", text)
        elif tag == "setup":
            assert all(line.startswith(("make ", "pip install ")) for line in text.splitlines())
        else:
            assert not tag or "." in tag


def test_cluster_recipes_have_valid_flags():
    recipes = "".join(one.text for page in PAGES for one in blocks(page) if one.tag == "cluster")
    commands = re.findall("bert-attn analyze (.*)", recipes.replace("\\\n", ""))
    assert commands
    for command in commands:
        flags.parse("analyze", COMMANDS["analyze"], re.sub("['\"]", "", command).split())


@each_page
def test_targets_and_extras_exist(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"'\.[/\w-]*\[([\w,]+)\]'", text):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])
