import numpy as np
import pytest

from bert_attn_jax import make_report, probe_attention
from bert_attn_jax.results.attention import DIRECTIONS
from bert_attn_jax.results.common import ends
from bert_attn_jax.sample import SAMPLE_PATH
from tests.browser import AWKWARD_WORDS, LAPTOP, PHONE, overlapping, scrolls_sideways
from tests.report.runs import WORDS, make_run

pytestmark = pytest.mark.browser


@pytest.fixture
def opened(open_page, tmp_path, drawn):
    """A page of 6 × 12 heads, and its folder."""
    folder = make_run(tmp_path, 6, 12)
    # So that it is known who is right: in the one example that is kept, head k answers word k.
    for name, key, kind in (
        ("syntax", "sentences", "dependent_to_head"),
        ("coreference", "windows", "earlier_words"),
    ):
        shown = folder.read_json(f"{name}_examples.json")
        (first,) = shown[key] = shown[key][:1]
        answers = np.indices(np.shape(first["predictions"][kind]))[0]
        first["predictions"][kind] = answers % len(WORDS)
        shown["panels"] = [panel | {"examples": []} for panel in shown["panels"]]
        folder.write_json(f"{name}_examples.json", shown)
    syntax = folder.read_json("syntax.json")
    syntax["relations"]["det"]["held_out"] = syntax["relations"]["obj"]["held_out"] = None
    folder.write_json("syntax.json", syntax)
    return open_page(make_report(tmp_path).path), folder


def words_of(page, selector):
    return " ".join(page.inner_text(selector).split())


def estimate(values, band, layer, head):
    low, high = ends(band, layer, head)
    return f"{values[layer][head]:.1%} {100 * low:.1f}–{100 * high:.1f}"


def share_to_next(folder, *place):
    surface = folder.read_json("surface.json")
    return estimate(surface["next"], surface["intervals"]["next"], *place)


def selected(page):
    return page.locator('[aria-selected="true"]').evaluate_all("c => c.map(c => c.dataset.cell)")


def test_the_real_figures_load(open_page, tmp_path):
    page = open_page(make_report(make_run(tmp_path).path).path)
    assert page.locator("figure img").evaluate_all("i => i.filter(i => i.naturalWidth).length") == 7


def test_a_report_that_is_sent_on_alone_gives_its_files(open_page, download, tmp_path):
    report = make_report(make_run(tmp_path / "run", analyses=["syntax"]).path)
    report.save(tmp_path / "alone.html")
    page = open_page(tmp_path / "alone.html")
    links = page.locator(".files a:visible").all()
    assert {link.inner_text() for link in links} == {"PDF", "SVG", "LaTeX"}
    for link in links:
        file = download(link)
        (beside,) = (tmp_path / "run").glob(f"*/{file.name}")
        assert file.read_bytes() == beside.read_bytes()


@pytest.mark.parametrize("window", [LAPTOP, PHONE])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (24, 16)])
def test_any_model_fits_any_window(size, window, open_page, tmp_path, drawn):
    page = open_page(make_report(make_run(tmp_path, *size).path).path, window)
    assert page.locator("[data-cell]").count() == size[0] * size[1]
    assert not scrolls_sideways(page)
    labels = "[data-cell] span, [role$=header], .profile :is(button, .interval), .cases small"
    assert not overlapping(page, labels)


def test_the_grid_shows_the_chosen_statistic(opened):
    page, folder = opened
    page.select_option("#statistic", label="To </s>")
    sep = folder.read_json("surface.json")["sep"]
    expected = [f"{100 * value:.1f}" for row in sep for value in row]
    assert page.locator("[data-cell]").all_inner_texts() == expected

    page.select_option("#statistic", label="obj (direct object)")
    page.select_option("#variant", label="parent → word")
    table = folder.read_json("syntax.json")["table"]["obj"]["head_to_dependent"]["accuracy"]
    assert page.inner_text('[data-cell="5-11"]') == f"{100 * table[4][10]:.1f}"


def test_a_click_gives_that_heads_profile(opened):
    page, folder = opened
    page.click('[data-cell="4-11"]')
    assert page.inner_text("#map-name") == "Head 4-11"
    assert f"To the next token {share_to_next(folder, 3, 10)}" in words_of(page, ".profile")

    syntax = folder.read_json("syntax.json")
    way = max(DIRECTIONS, key=lambda way: syntax["table"]["det"][way]["accuracy"][3][10])
    arrow = "word → parent" if way == DIRECTIONS[0] else "parent → word"
    shown = estimate(*syntax["table"]["det"][way].values(), 3, 10)
    assert f"det {arrow} {shown} 11.2%" in words_of(page, "[data-part=syntax]")

    pronouns = folder.read_json("coreference.json")["table"]["earlier_words"]["pronoun"]
    shown = estimate(*pronouns.values(), 3, 10)
    assert f"Pronouns {shown}" in words_of(page, "[data-part=coreference]")

    nearest = folder.read_json("distances.json")["nearest"]["4-11"][0]["head"]
    page.click("[data-part=nearest] button")
    assert selected(page) == [nearest]


def test_sentences_are_sorted_into_right_and_wrong(opened):
    page, _ = opened
    page.select_option("#statistic", label="obj (direct object)")
    page.select_option("#variant", label="word → parent")
    page.click('[data-cell="1-1"]')
    assert "Right for 2 of 2" in page.inner_text("#map-examples")
    assert page.locator("[data-cases=right] mark").all_inner_texts()[:2] == ["</script>", "$x$"]
    for word in AWKWARD_WORDS[:5]:
        assert word in page.locator("[data-cases=right] li").first.inner_text()

    page.click('[data-cell="1-4"]')
    assert "Right for 0 of 2" in page.inner_text("#map-examples")
    marks = [page.inner_text(f"[data-cases=wrong] .{k} mark") for k in ("missed", "asked", "wrong")]
    assert marks == ["</script>", "$x$", "<!--"]

    page.select_option("#statistic", label="det (determiner)")
    assert page.locator("[data-cases=wrong] li").count() == 3
    page.click("[data-cases=wrong] button")
    assert page.locator("[data-cases=wrong] li").count() == 9


def test_any_antecedent_counts_as_right(opened):
    page, _ = opened
    page.select_option("#statistic", label="Pronouns")
    for head, antecedent in (("1-2", "<s>"), ("1-4", "<!--")):
        page.click(f'[data-cell="{head}"]')
        assert page.locator("[data-cases=right] mark").all_inner_texts() == [antecedent, "it"]
    page.click('[data-cell="1-3"]')
    assert page.locator("[data-cases=wrong] mark").all_inner_texts() == ["$x$", "<!--", "it"]


def test_a_long_example_is_cut_around_its_marks(open_page, tmp_path, drawn):
    folder = make_run(tmp_path, analyses=["coreference"])
    shown = folder.read_json("coreference_examples.json")
    (window,) = shown["windows"] = shown["windows"][:1]
    window["words"], shown["panels"][0]["examples"] = [f"w{place}" for place in range(70)], []
    window["anaphors"][1] |= {"word": 60, "antecedents": [2]}
    window["predictions"]["earlier_words"] = [[0, 2]] * 4
    folder.write_json("coreference_examples.json", shown)
    page = open_page(make_report(tmp_path).path)
    page.select_option("#statistic", label="Pronouns")
    assert "w10 … w52" in words_of(page, "[data-cases=right] li")


def test_the_keyboard_reaches_everything(opened):
    page, _ = opened
    page.click('[data-cell="1-1"]')
    page.focus("#variant")
    page.keyboard.press("Tab")
    for key in ("ArrowLeft", "ArrowUp", "ArrowDown", "End", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert selected(page) == ["2-11"] and page.inner_text("#map-name") == "Head 2-11"

    page.locator(".profile").get_by_role("button", name="To </s>", exact=True).press("Enter")
    assert page.inner_text("#statistic option:checked") == "To </s>"
    assert page.evaluate("document.activeElement.textContent") == "To </s>"


def test_tables_sort_and_open_heads(opened):
    page, _ = opened
    table = page.locator("#syntax table").first

    def column(number):
        return [
            text.strip()
            for text in table.locator(f"tbody :nth-child({number}):is(th, td)").all_inner_texts()
        ]

    table.get_by_role("button", name="Words").press("Enter")
    assert column(9) == ["156", "107", "24", "12"]
    table.get_by_role("button", name="Words").click()
    assert column(9) == ["12", "24", "107", "156"]
    for _ in range(2):
        table.get_by_role("button", name="Held out").click()
        assert column(4)[2:] == ["–", "–"]

    table.locator("[data-head] button").first.click()
    assert selected(page) == column(2)[:1]

    page.click("#surface summary")
    heads = page.locator("#surface details table")
    heads.get_by_role("button", name="Head").click()
    assert heads.locator("tbody th").all_inner_texts()[8:13] == [
        "1-9",
        "1-10",
        "1-11",
        "1-12",
        "2-1",
    ]


def test_inline_in_a_notebook(open_page, tmp_path, drawn):
    report = make_report(make_run(tmp_path).path)
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{report._repr_html_()}', "utf-8")
    frame = open_page(notebook).frame_locator("iframe")
    frame.locator('nav a[href="#heads"]').click()
    frame.locator('[data-cell="2-1"]').click()
    assert frame.locator("#map-name").inner_text() == "Head 2-1"
    # Following a link would lose the page.
    assert frame.locator(".files a:not([download])").count() == 0


@pytest.mark.parametrize("window", [LAPTOP, PHONE])
def test_a_click_in_a_comparison_reads_both_runs(window, open_page, tmp_path, drawn):
    runs = [make_run(tmp_path / name, 6, 12, seed=seed) for seed, name in enumerate("ab")]
    report = make_report(runs[0].path, runs[1].path, output_dir=tmp_path / "both")
    page = open_page(report.path, window)
    page.select_option("#statistic", label="To the next token")
    page.click('#maps-change [data-cell="3-12"]')
    a, b = (run.read_json("surface.json")["next"][2][11] for run in runs)
    moved = f"{100 * (b - a):+.1f}".replace("-", "−")
    in_a, in_b = (share_to_next(run, 2, 11) for run in runs)
    assert words_of(page, "#maps-reading") == (
        f"Head 3-12 in A: {in_a} Head 3-12 in B: {in_b} Change: {moved} pts"
    )
    assert selected(page) == ["3-12"] * 3 and not scrolls_sideways(page)


@pytest.fixture
def both(open_page, tmp_path, drawn):
    runs = [make_run(tmp_path / name, 6, 12, seed=seed) for seed, name in enumerate("ab")]
    return open_page(make_report(*(run.path for run in runs), output_dir=tmp_path / "both").path)


def choice(page):
    return page.locator(".controls option:checked").all_text_contents(), selected(page)[0]


@pytest.mark.parametrize("kind", ["opened", "both"])
@pytest.mark.usefixtures("browser")
def test_the_statistic_and_the_head_are_kept_in_the_address(kind, request):
    page = request.getfixturevalue(kind)
    page = page[0] if kind == "opened" else page
    page.select_option("#statistic", label="obj (direct object)")
    page.select_option("#variant", label="parent → word")
    page.locator('[data-cell="3-7"]').first.click()
    page.wait_for_url("**head=3-7")
    before = choice(page), page.locator("[data-cell]").all_text_contents()
    page.goto("about:blank")
    page.go_back()
    assert (choice(page), page.locator("[data-cell]").all_text_contents()) == before


def test_a_best_head_opens_on_its_rows_relation(opened):
    page, folder = opened
    page.select_option("#statistic", label="To the next token")
    row = folder.read_json("syntax.json")["relations"]["obj"]
    page.locator("#syntax tr", has_text="obj (direct object)").locator("button.link").click()
    way = "word → parent" if row["direction"] == DIRECTIONS[0] else "parent → word"
    assert choice(page) == (["obj (direct object)", way], row["head"])
    assert f"{row['accuracy']:.1%}" in page.inner_text("#map-value")


def test_the_heads_of_a_comparisons_tables_are_links(both):
    row = both.locator("#heads tbody tr").nth(3)
    row.locator("button.link").click()
    assert selected(both) == [row.locator("th").inner_text()] * 3
    assert row.locator("td").nth(1).inner_text().split()[0] in both.inner_text("#maps-reading")
    link = both.locator("#syntax tr", has_text="obj (direct object)").locator("button.link").last
    link.click()
    (relation, way), head = choice(both)
    assert (relation, f"{head}, {way}") == ("obj (direct object)", link.inner_text())


def test_the_map_of_changes_is_legible_and_has_its_own_colours_and_a_figure(both):
    sizes = "spans => spans.map(span => parseFloat(getComputedStyle(span).fontSize))"
    assert min(both.locator(".maps [data-cell] span").evaluate_all(sizes)) >= 10
    colours = "cells => cells.map(cell => cell.style.background.match(/\\d+/g).map(Number))"
    amounts, changes = (
        np.array(both.locator(f"#maps-{name} [data-cell]").evaluate_all(colours))
        for name in ("a", "change")
    )
    darkest = amounts[amounts.sum(axis=1).argmin()]
    assert darkest[1] > darkest[0] + 15
    assert not (changes[:, 1] > changes[:, 0] + 15).any()
    assert both.locator("#figure-compared_heads").count() == 1


def test_a_probes_heads_are_on_the_map_under_plain_names(open_page, small_model, tmp_path, drawn):
    sets = dict.fromkeys(("train", "dev"), SAMPLE_PATH)
    settings = {"model": small_model, "probes": "attention_words", "epochs": 1, "progress": False}
    result = probe_attention(**sets, **settings, output_dir=tmp_path)
    page, first = open_page(tmp_path / "report.html"), result["probes"][0]["heads"][0]
    text = page.inner_text("#attention_probe")
    assert "attention_words" not in text and "syntactic head" not in text and "parent" in text
    page.locator("#attention_probe button.link").first.click()
    assert choice(page) == (["UAS lost: attention and word vectors", ""], first["head"])
    assert f"{first['uas_drop']:.1%}" in page.inner_text("#map-value")


def test_models_of_different_sizes_have_a_selection_each(open_page, tmp_path, drawn):
    a, b = make_run(tmp_path / "a", 2, 2), make_run(tmp_path / "b", 24, 16)
    page = open_page(make_report(a.path, b.path, output_dir=tmp_path / "both").path)
    page.click('#maps-a [data-cell="2-1"]')
    page.click('#maps-b [data-cell="24-16"]')
    assert selected(page) == ["2-1", "24-16"] and not page.is_visible("#maps-change")
