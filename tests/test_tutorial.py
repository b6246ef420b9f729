import pytest

from tests.conftest import ROOT, SMALL_MODEL


@pytest.mark.slow
def test_the_tutorial_writes_a_figure_and_a_table_and_nothing_else(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    (cell,) = (one for one in notebook.cells if "parameters" in one.metadata.get("tags", ()))
    cell.source = f"MODEL = {SMALL_MODEL!r}"
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["upos.pdf", "upos.tex"]
    assert (tmp_path / "upos.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "upos.tex").read_text("utf-8").count("\nProbe & ") == 3
    shown = [one.get("data", {}) for cell in notebook.cells for one in cell.get("outputs", ())]
    assert sum("<img" in one.get("text/html", "") for one in shown) == 2
    assert sum("image/png" in one for one in shown) == 1
