import pytest

BLANK_SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="504pt" height="200pt"/>'


@pytest.fixture
def drawn(monkeypatch):
    """Leaves figures blank, for tests of everything else. Lists those that were to be drawn."""
    calls = []

    def render(draw):
        calls.append(draw)
        return {"png": b"", "svg": BLANK_SVG, "pdf": b""}

    monkeypatch.setattr("bert_attn_jax.report.figure_files.render", render)
    return calls
