"""What `bert_attn_jax.view` returns."""

import functools
import logging
import os

import numpy as np
from jaxtyping import Float

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.files import Folder
from bert_attn_jax.report.page import Page
from bert_attn_jax.report.viewer.corpus import Corpus
from bert_attn_jax.report.viewer.maps import Display, SentenceMaps
from bert_attn_jax.report.viewer.page import viewer_page

logger = logging.getLogger(__name__)

FORMATS = ("html", "svg", "pdf", "png")


def format_of(path: str) -> str:
    """The kind of file that a name asks for."""
    format_ = os.path.splitext(path)[1].removeprefix(".").lower()
    if format_ not in FORMATS:
        raise BertAttnError(
            f"can't tell what to write to {path}: end it in .html, .svg, .pdf or .png"
        )
    return format_


class AttentionView:
    """One input's attention. As the last value of a notebook cell, it shows as a page."""

    def __init__(
        self,
        maps: SentenceMaps,
        display: Display,
        *,
        corpus: Corpus | None = None,
        max_megabytes: float | None = None,
    ) -> None:
        self._maps, self._display, self._corpus = maps, display, corpus
        self._max_megabytes = max_megabytes

    @property
    def labels(self) -> tuple[str, ...]:
        """The rows and columns of `weights`: pieces or words, and the special tokens."""
        return self._maps.axes[self._display.level].labels

    def weights(self, head: str) -> Float[np.ndarray, "source target"]:
        """The unrounded map of a head such as "8-10", at the view's level and weighting."""
        levels = self._maps.weights(self._maps.index_of(head), self._display.weighting)
        return levels[self._display.level]

    @property
    def head(self) -> str:
        """The head that the page opens on, and that a figure shows unless told otherwise."""
        return self._maps.name_of(self._display.head)

    @property
    def html(self) -> str:
        return self._page.html

    def save(self, path: str | os.PathLike[str], *, head: str | None = None) -> None:
        """Writes the page (.html), or a figure of one head (.svg, .pdf or .png)."""
        format_ = format_of(os.fspath(path))
        display = self._display._replace(head=self._maps.index_of(head or self.head))
        if format_ == "html":
            (self._page if display == self._display else self._page_for(display)).save(path)
            return
        # Only a figure needs matplotlib, which is slow to import.
        from bert_attn_jax.report.drawing import render
        from bert_attn_jax.report.viewer.figure import head_figure

        files = render(lambda: head_figure(self._maps, display), [format_])
        parent, name = os.path.split(os.fspath(path))
        Folder(parent or ".").write_bytes(name, files[format_])

    @functools.cached_property
    def _page(self) -> Page:
        return self._page_for(self._display)

    def _page_for(self, display: Display) -> Page:
        page, left_out = viewer_page(self._maps, display, self._corpus, self._max_megabytes)
        if left_out:
            logger.warning(left_out)
        return page

    def _repr_html_(self) -> str:
        return self._page._repr_html_()

    def __repr__(self) -> str:
        heads = len(self._maps.head_indices)
        return f"<AttentionView of {self._maps.model}: {heads} heads, {len(self.labels)} tokens>"
