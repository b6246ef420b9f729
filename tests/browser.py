"""Opens our pages in headless Chromium. A test marked `browser` asks for `open_page`.

Set BERT_ATTN_SCREENSHOTS to a folder to keep a picture of each page as its test left it, and
BERT_ATTN_CHROMIUM to a browser that is not on PATH.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

LAPTOP = (1366, 850)
PHONE = (390, 844)

# Text that a careless page would run, typeset, drop or reorder.
AWKWARD_WORDS = ("</script>", "<s>", "$x$", "<!--", "a&amp;b", "{{7*7}}", "中文", "العربية", "=1+1")

# Left alone, Chromium calls its maker's servers on every start.
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)

_OVERLAPS = """elements => {
  const boxes = elements
    .map((element) => [element.textContent, element.getBoundingClientRect()])
    .filter(([, box]) => box.width && box.height);
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  return boxes.flatMap(([text, a], i) => boxes.slice(i + 1)
    .filter(([, b]) => shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 3)
    .map(([other]) => [text, other]));
}"""


class BrowserMissing(Exception):
    pass


@contextlib.contextmanager
def launch_chromium():
    names = (os.environ.get("BERT_ATTN_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if path is None:
        raise BrowserMissing("no Chromium on PATH: install it, or set BERT_ATTN_CHROMIUM")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise BrowserMissing("no Playwright: install this project's [browser] extra") from None
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, headless=True, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser


def open_file(browser, path, faults, size=LAPTOP, **options):
    """A Playwright page. Console errors, and requests for anything else, are added to `faults`."""
    url = Path(path).resolve().as_uri()
    context = browser.new_context(
        viewport={"width": size[0], "height": size[1]}, offline=True, **options
    )
    page = context.new_page()
    # Only to end a hang: a busy machine may take a minute over a page of 25 MB.
    page.set_default_timeout(120_000)

    def on_console(message):
        if message.type in ("error", "warning"):
            faults.append(f"console {message.type}: {message.text}")

    def on_request(request):
        if re.split("[?#]", request.url)[0] != url and not request.url.startswith(
            ("data:", "blob:")
        ):
            faults.append(f"request: {request.url}")

    def on_dialog(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    page.on("console", on_console)
    page.on("request", on_request)
    page.on("dialog", on_dialog)
    page.on("websocket", lambda socket: faults.append(f"request: {socket.url}"))
    page.on("pageerror", lambda error: faults.append(f"exception: {error}"))
    page.goto(url)
    return page


def scrolls_sideways(page):
    """Whether the page as a whole is wider than its window."""
    return page.evaluate(
        "document.documentElement.scrollWidth > document.documentElement.clientWidth"
    )


def overlapping(page, selector):
    """The texts of each two visible elements, among those selected, that cover each other."""
    return page.locator(selector).evaluate_all(_OVERLAPS)


# Not for the whole run: Playwright holds the thread's event loop, which Orbax needs too.
@pytest.fixture(scope="module")
def chromium():
    with contextlib.ExitStack() as stack:
        try:
            browser = stack.enter_context(launch_chromium())
        except BrowserMissing as missing:
            in_ci = os.environ.get("CI", "").lower() in ("1", "true")
            (pytest.fail if in_ci else pytest.skip)(str(missing))
        yield browser


@pytest.fixture
def open_page(chromium, request):
    """`open_page(path, size=LAPTOP, **context_options)`. Any fault on a page fails the test."""
    pages, faults = [], []

    def open_(path, size=LAPTOP, **options):
        pages.append(open_file(chromium, path, faults, size, **options))
        assert not faults
        return pages[-1]

    yield open_
    folder = os.environ.get("BERT_ATTN_SCREENSHOTS")
    for number, page in enumerate(pages):
        # A round trip, so that what the page last logged has arrived.
        page.evaluate("0")
        if folder:
            name = re.sub(r"\W+", "-", request.node.name).strip("-")
            page.screenshot(path=Path(folder, f"{name}-{number}.png"), full_page=True)
        page.context.close()
    assert not faults
