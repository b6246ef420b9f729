"""The harness must notice what it is there to notice."""

import pytest

from tests.browser import PHONE, open_file, overlapping, scrolls_sideways

pytestmark = pytest.mark.browser


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("<script>console.error('oh')</script>", "console error: oh"),
        ("<script>missing()</script>", "exception: missing is not defined"),
        ("<script>alert(1)</script>", "dialog: 1"),
        ("<link rel=stylesheet href=beside.css>", "request: file:"),
    ],
)
def test_faults_are_caught(browser, tmp_path, body, fault):
    if "file:" in fault and browser.browser_type.name == "firefox":
        pytest.skip("Firefox tells only of requests to the network")
    (tmp_path / "beside.css").write_text("")
    (tmp_path / "page.html").write_text(f"<!doctype html>{body}")
    faults = []
    page = open_file(browser, tmp_path / "page.html", faults)
    page.evaluate("0")
    page.context.close()
    assert [found for found in faults if found.startswith(fault)]


def test_layout_checks(open_page, tmp_path):
    (tmp_path / "page.html").write_text(
        "<!doctype html><p style='width: 600px'>one<p style='margin-top: -30px'>two<p>three"
    )
    assert not scrolls_sideways(open_page(tmp_path / "page.html"))
    phone = open_page(tmp_path / "page.html", PHONE)
    assert scrolls_sideways(phone)
    assert overlapping(phone, "p") == [["one", "two"]]
