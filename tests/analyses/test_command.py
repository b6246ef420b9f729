import csv
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_attn_jax import BertAttnError, analyze
from bert_attn_jax.cli.commands import COMMANDS
from bert_attn_jax.cli.flags import parse
from bert_attn_jax.cli.main import load_command
from bert_attn_jax.sample import SAMPLE_NOTICE
from bert_attn_jax.settings.attention import AnalyzeSettings
from tests.docs.pages import blocks

ROOT = Path(__file__).parents[2]
SMALL = "--model=google/bert_uncased_L-2_H-128_A-2"
QUIET = {"report": False, "progress": False, "examples": 0}
TREE = "1\tdogs\t_\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\tbark\t_\tVERB\t_\t_\t0\troot\t_\t_\n\n"
LONG_TREE = "".join(f"{n}\ta\t_\tX\t_\t_\t{n - 1}\tdep\t_\t_\n" for n in range(1, 8)) + "\n"


@pytest.fixture
def run(small_model, tmp_path):
    def call(content, name="corpus.txt", **settings):
        (tmp_path / name).write_text(content, "utf-8")
        return analyze(
            tmp_path / name, tmp_path / "out", **{"model": small_model} | QUIET | settings
        )

    return call


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def leaves(value):
    if isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        return {(key, *path): leaf for key, part in inner for path, leaf in leaves(part).items()}
    return {(): value}


def test_files_hold_the_results(analyzed):
    results, folder = analyzed()
    for name, result in results.items():
        assert json.loads((folder / f"{name}.json").read_text("utf-8")) == result
    syntax = results["syntax"]
    winner = next(row for row in rows(folder / "syntax.csv") if row["relation"] == "det")
    assert f"{winner['layer']}-{winner['head']}" == syntax["relations"]["det"]["head"]
    assert [float(winner["low"]), float(winner["high"])] == syntax["relations"]["det"]["interval"]
    everyone = rows(folder / "syntax_heads.csv")
    assert len(everyone) == 8 * len(syntax["table"])
    for row in everyone:
        grid = syntax["table"][row["relation"]][row["direction"]]["accuracy"]
        assert float(row["accuracy"]) == grid[int(row["layer"]) - 1][int(row["head"]) - 1]
    assert float(rows(folder / "surface.csv")[2]["sep"]) == results["surface"]["sep"][1][0]
    last_pair = rows(folder / "distances.csv")[-1]
    assert float(last_pair["divergence"]) == results["distances"]["divergence"][2][3]


def test_the_summary_names_the_winners(analyzed, capsys):
    results, folder = analyzed()
    COMMANDS["analyze"].show(results, AnalyzeSettings("", folder))
    printed, det = capsys.readouterr().out, results["syntax"]["relations"]["det"]
    assert re.search(rf"det +{det['count']} +{det['head']}\*? +{det['accuracy']:.3f}", printed)
    assert printed.endswith(f"{folder}/report.html\n")


@pytest.mark.slow
def test_scores_intervals_and_examples_do_not_depend_on_chunks(analyzed):
    (usual, folder), (other, other_folder) = (
        analyzed(analyses=("syntax", "coreference"), chunk_size=size) for size in (10**6, 1000)
    )
    assert len(list((other_folder / "analyze.work" / "sentences").glob("*.npz"))) > 1
    assert other == usual
    for name in usual:
        first, second = (
            leaves(json.loads((place / f"{name}_examples.json").read_text("utf-8")))
            for place in (folder, other_folder)
        )
        assert first == pytest.approx(second, abs=2e-4)


def test_text_gets_the_analyses_that_need_no_labels(run):
    results = run("a b\n\nc\nd\n", max_inputs=2)
    assert list(results) == ["surface", "distances"]
    assert (results["surface"]["inputs"], results["surface"]["pieces"]) == (2, 7)
    assert results["surface"]["intervals"]["sep"] is None
    assert "notice" not in results["surface"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"analyses": "syntax"}, "corpus.txt has no trees"),
        ({"analyses": ["surface", "coreference"]}, "corpus.txt has no mentions"),
        ({"analyses": []}, "--analyses is empty"),
        ({"analyses": "sintax"}, "must be one of surface, "),
        ({"custom": "nowhere.py:f"}, "can't load .*nowhere.py"),
        ({"custom": "math:nothing"}, "math defines no function nothing"),
        ({"custom": "f"}, "FILE.py:FUNCTION"),
        ({"custom": lambda seen: np.asarray(seen.attention)}, "must be written in jax.numpy"),
        ({"custom": lambda seen: seen.attention}, "more padding"),
        ({"custom": lambda seen: seen.attention[..., 0].mean(axis=-1)}, "more padding"),
    ],
)
def test_refusals_come_before_any_output(run, tmp_path, settings, message):
    with pytest.raises(BertAttnError, match=message):
        run("a b\n", **settings)
    assert not (tmp_path / "out").exists()


def test_importance_needs_a_masked_lm_head(run, small_model):
    from bert_attn_jax.model.checkpoint import read_checkpoint
    from bert_attn_jax.model.repository import Repository

    weights = read_checkpoint(Repository(small_model.name))
    headless = small_model.with_weights({k: v for k, v in weights.items() if "cls." not in k})
    with pytest.raises(BertAttnError, match="has no masked-LM head"):
        run("a b\n", model=headless, analyses="importance")


def test_a_corpus_that_is_all_skipped_says_why(run):
    with pytest.raises(BertAttnError, match=r"nothing to measure.* 1: longer than 4 pieces"):
        run("a b c d\n", max_length=4)


@pytest.mark.parametrize(("long_inputs", "parts"), [("truncate", 1), ("split", 2)])
def test_what_was_cut_is_not_parsed_but_counted(run, tmp_path, long_inputs, parts):
    settings = {"analyses": "syntax", "max_length": 6, "long_inputs": long_inputs}
    result = run(TREE + LONG_TREE, "trees.conllu", **settings)["syntax"]
    assert (result["sentences"], result["without_tree"]) == (1, parts)
    assert result["relations"]["all"]["count"] == 2
    assert result["relations"]["all"]["held_out"] is None
    record = json.loads((tmp_path / "out" / "analyze.run.json").read_text("utf-8"))
    assert list(record["notes"]["syntax"].values()) == [parts]


def test_a_split_window_scores_the_mentions_within_each_part(run):
    marks = ["Entity=(e1)", "_", "Entity=(e1)", "_", "Entity=(e1)", "Entity=(e1)", "_"]
    lines = [line[:-1] + mark for line, mark in zip(LONG_TREE.split("\n"), marks, strict=False)]
    settings = {"analyses": "coreference", "max_length": 6, "long_inputs": "split"}
    result = run("\n".join(lines) + "\n", "trees.conllu", **settings)["coreference"]
    assert (result["documents"], result["windows"], result["count"]["all"]) == (1, 2, 2)
    assert result["earlier_mentions"]["all"] == 1


def test_the_documented_analysis_of_ones_own(cli, small_model, tmp_path, monkeypatch):
    from bert_attn_jax import attend

    page = ROOT / "docs" / "analyses.md"
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(next(one.text for one in blocks(page) if one.tag == "mine.py"))
    texts = ["a b c", "d e"]
    Path("articles.txt").write_text("\n".join(texts))
    command = next(one.text for one in blocks(page) if "--custom=mine.py" in one.text)
    status, out, err = cli(*command.split()[1:], SMALL, "--noreport", "--output_dir=out")
    assert status == 0, err

    def leftward(maps):
        size = maps.shape[-1]
        return sum(maps[:, :, i, j] for i in range(size) for j in range(i)) / size

    expected = np.mean([leftward(attend(t, model=small_model).attention) for t in texts], axis=0)
    result = json.loads(Path("out/custom_leftward.json").read_text("utf-8"))
    np.testing.assert_allclose(result["means"]["value"], expected, rtol=1e-4)
    assert float(rows(Path("out/custom_leftward.csv"))[1]["mean"]) == result["means"]["value"][0][1]
    assert f"{expected.max():.3f}" in out
    assert (
        f"--custom={Path('mine.py').absolute()}:leftward" in Path("out/analyze.flags").read_text()
    )


def test_an_edited_function_is_run_again_and_nan_leaves_an_input_out(run):
    for least, mean, count in [(0, 3.5, 2), (4, 4, 1)]:

        def size(seen, least=least):
            return {"pieces": jnp.where(seen.length >= least, seen.length, jnp.nan)}

        result = run("a b\nc\n", custom=size)["custom_size"]
        assert (result["means"], result["counts"]) == ({"pieces": mean}, {"pieces": count})


def test_infinity_from_ones_own_function_names_the_input(run):
    with pytest.raises(BertAttnError, match=r"corpus.txt:2: the analysis lambda gave infinity"):
        run("a b\nc\n", custom=lambda seen: 1 / (seen.length - 3))


@pytest.mark.parametrize(
    "analysis", ["surface", "distances", "syntax", "coreference", "importance"]
)
def test_flagfiles_parse_as_their_stated_commands(analysis):
    path = ROOT / "configs" / f"clark_{analysis}.flags"
    _, name, *arguments = re.search(r"bert-attn \w+ .*", path.read_text("utf-8"))[0].split()
    arguments = [argument.replace("=configs/", f"={ROOT}/configs/") for argument in arguments]
    settings = AnalyzeSettings(**parse(name, load_command(name), arguments))
    assert settings.analyses[-1] == analysis


@pytest.mark.slow
def test_demo_writes_every_result_and_says_where_the_report_is(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("demo", SMALL)
    assert status == 0, err
    assert SAMPLE_NOTICE in out
    assert "<html" in Path(out.splitlines()[-1].removeprefix("Report: ")).read_text("utf-8")
    for name in ("surface", "distances", "syntax", "coreference", "importance"):
        result = json.loads(Path("bert-attn-demo", f"{name}.json").read_text("utf-8"))
        assert result["notice"] == SAMPLE_NOTICE


def test_an_edit_that_shows_only_in_long_inputs_is_noticed(run):
    def up_to(most):
        return lambda seen: seen.mask[:most].sum()

    for most in (20, 40):
        assert run("a " * 50, custom=up_to(most))["custom_lambda"]["means"]["value"] == most


@pytest.mark.parametrize(
    "within",
    [
        lambda function: function(),
        lambda function: jax.jit(function)(),
        lambda function: jax.lax.cond(jnp.array(True), function, lambda: jnp.float32(0)),
    ],
    ids=["itself", "jit", "cond"],
)
def test_an_edit_deep_in_a_large_constant_is_noticed(run, small_model, within):
    weights = np.zeros(small_model.config.vocabulary_size, np.float32)

    def weighed(seen):
        return within(lambda: jnp.array(weights)[seen.ids].sum())

    for value in (1, 2):
        weights[small_model.tokenizer.backend.token_to_id("cat")] = value
        assert run("the cat", custom=weighed)["custom_weighed"]["means"]["value"] == value


def test_a_function_may_close_over_a_random_key(run):
    for key in map(jax.random.key, (0, 1)):
        result = run("the cat", custom=lambda seen, key=key: jax.random.uniform(key))
        assert result["custom_lambda"]["means"]["value"] == pytest.approx(
            float(jax.random.uniform(key)), rel=1e-5
        )


def test_a_function_that_calls_back_into_python_is_never_resumed(run):
    factor = [1]

    def scaled(seen):
        shape = jax.ShapeDtypeStruct((), jnp.int32)
        return jax.pure_callback(lambda n: np.int32(n * factor[0]), shape, seen.length)

    for factor[0] in (1, 2):
        assert run("a b", custom=scaled)["custom_scaled"]["means"]["value"] == 4 * factor[0]


def test_a_function_that_only_suits_short_inputs_still_runs_on_them(run):
    def placed(seen):
        return (jnp.arange(32)[: len(seen.ids)] * seen.mask).sum()

    assert run("a b", custom=placed)["custom_placed"]["means"]["value"] == 0 + 1 + 2 + 3


def test_every_result_has_the_share_of_unknown_pieces(run, tmp_path, caplog):
    results = run("ꯃꯤ ꯇꯩ the cat\n" + "a " * 20, max_length=8, report=False)
    for name, result in results.items():
        assert json.loads((tmp_path / f"out/{name}.json").read_text("utf-8")) == result
        assert result["unknown_share"] == 0.5
        assert list(result["skipped_inputs"]["sentences"].values()) == [1]
        assert result["cautions"][0].startswith("50.0% of the pieces (2 of 4)")
    assert len(results) == 2 and "50.0% of the pieces" in caplog.text
    caplog.clear()
    clean = run("the cat", overwrite=True)["surface"]
    assert (clean["unknown_share"], clean["cautions"], "unknown" in caplog.text) == (0, [], False)


def test_skipped_inputs_of_one_line_keep_their_own_reasons(run, tmp_path):
    run(json.dumps([{"text": text} for text in ("a " * 9, "a", "")]), "in.json", max_length=8)
    reasons = [row["reason"] for row in rows(tmp_path / "out/analyze.skipped.csv")]
    assert [reason[:5] for reason in reasons] == ["longe", "empty"]
