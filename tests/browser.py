"""Opens our pages in headless Chromium and Firefox. A test marked `browser` asks for `open_page`.

Set BERT_ATTN_SCREENSHOTS to a folder to keep a picture of each page as its test left it, and
BERT_ATTN_CHROMIUM or BERT_ATTN_FIREFOX to a browser that is not on PATH.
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

_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}

# Left alone, each browser calls its maker's servers on every start.
_LAUNCH_OPTIONS = {
    "chromium": {
        "args": (
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        )
    },
    "firefox": {
        # Drives an ordinary Firefox by WebDriver BiDi, in place of Playwright's patched build.
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
            # Playwright loses track of a page that Back restores from memory.
            "browser.sessionhistory.max_total_viewers": 0,
            # BiDi can't pass on a context's `reduced_motion`.
            "ui.prefersReducedMotion": 1,
        },
    },
}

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
def launch(kind, downloads=None):
    variable = f"BERT_ATTN_{kind.upper()}"
    names = (os.environ.get(variable), *_PROGRAMS[kind])
    path = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if path is None:
        raise BrowserMissing(f"no {kind} on PATH: install it, or set {variable}")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise BrowserMissing("no Playwright: install this project's [browser] extra") from None
    with sync_playwright() as playwright:
        browser = playwright[kind].launch(
            executable_path=path, downloads_path=downloads, **_LAUNCH_OPTIONS[kind]
        )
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


@pytest.fixture(scope="module")
def _downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def download(browser, _downloads, tmp_path):
    """`download(locator)` clicks, and returns the saved file under the name that the page gave."""

    def click(locator):
        if browser.browser_type.name == "chromium":
            with locator.page.expect_download() as event:
                locator.click()
            return event.value.path().rename(tmp_path / event.value.suggested_filename)
        # Firefox saves a blob without Playwright's noticing. The file is empty until it is whole.
        for left_over in _downloads.iterdir():
            left_over.unlink()
        locator.click()
        for _ in range(600):
            files = list(_downloads.iterdir())
            if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
                return files[0].rename(tmp_path / files[0].name)
            locator.page.wait_for_timeout(100)
        pytest.fail("nothing was downloaded")

    return click


# Not for the whole run: Playwright holds the thread's event loop, which Orbax needs too.
@pytest.fixture(scope="module", params=_PROGRAMS)
def browser(request, _downloads):
    with contextlib.ExitStack() as stack:
        try:
            browser = stack.enter_context(launch(request.param, _downloads))
        except BrowserMissing as missing:
            in_ci = os.environ.get("CI", "").lower() in ("1", "true")
            (pytest.fail if in_ci else pytest.skip)(str(missing))
        yield browser


@pytest.fixture
def open_page(browser, request):
    """`open_page(path, size=LAPTOP, **context_options)`. Any fault on a page fails the test."""
    pages, faults = [], []

    def open_(path, size=LAPTOP, **options):
        pages.append(open_file(browser, path, faults, size, **options))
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
