"""One HTML file that holds its scripts, styles and data, and asks the network for nothing."""

import functools
import html
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from bert_attn_jax.files import Folder


@dataclass(frozen=True)
class Page:
    """A self-contained web page. As the last value of a notebook cell, it shows inline."""

    html: str = field(repr=False)
    # Pixels, of the frame in a notebook.
    height: int = 720

    def save(self, path: str | os.PathLike[str]) -> None:
        parent, name = os.path.split(os.fspath(path))
        Folder(parent or ".").write_text(name, self.html)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<div><iframe srcdoc="{html.escape(self.html)}" title="bert-attn"'
            ' sandbox="allow-scripts allow-downloads"'
            f' style="width:100%;height:{self.height}px;border:0"></iframe></div>'
        )


def build_page(
    title: str,
    body: Markup,
    *,
    styles: Sequence[str] = (),
    scripts: Sequence[str] = (),
    data: Mapping[str, Any] | None = None,
    height: int = 720,
) -> Page:
    """Styles and scripts are paths inside this package, inlined in order after the base ones.

    A script gets `data[name]` from `pageData(name)`.
    """
    text = render_template(
        "assets/page.html",
        title=title,
        body=body,
        styles=[_source(name) for name in dict.fromkeys(["assets/base.css", *styles])],
        scripts=[_source(name) for name in dict.fromkeys(["assets/base.js", *scripts])],
        data={name: _script_safe_json(value) for name, value in (data or {}).items()},
    )
    return Page(str(text), height)


def render_template(name: str, /, **values: Any) -> Markup:
    """Fills a Jinja template of this package, escaping every value that is not `Markup`."""
    return Markup(_templates().get_template(name).render(**values))


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _read(name: str) -> str:
    return resources.files("bert_attn_jax.report").joinpath(name).read_text("utf-8")


def _source(name: str) -> Markup:
    text = _read(name)
    if any(closer in text.lower() for closer in ("</script", "</style", "<!--")):
        raise ValueError(f"{name} can't be inlined: it would close its own element")
    return Markup(text)


def _script_safe_json(value: Any) -> Markup:
    text = json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_list
    )
    # Only "<" can end a script element or start a comment in one.
    return Markup(text.replace("<", "\\u003c"))


def _as_list(array: Any) -> Any:
    return array.tolist()
