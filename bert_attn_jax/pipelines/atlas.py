"""The context atlas: a word's occurrences as points, at every layer, with its regions named."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import SenseTag, Sentence, Skipped
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry import projection
from bert_attn_jax.geometry.occurrences import Finder, Occurrence, Reservoir, plain
from bert_attn_jax.geometry.regions import label_regions
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.progress import Progress
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.geometry import ATLAS
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.features import features
from bert_attn_jax.runs.provenance import library_versions
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.geometry import AtlasSettings
from bert_attn_jax.word_senses.tagged_corpus import with_any_keys

logger = logging.getLogger(__name__)


@takes(AtlasSettings)
def atlas(settings: AtlasSettings) -> dict[str, Any]:
    """Maps the contexts of some words, and returns what atlas.json holds.

    As the last value of a notebook cell, the result shows as the interactive page.
    """
    from bert_attn_jax.report.atlas_page.page import PAGE_FILE, ShownAtlas, atlas_page

    method = _method(settings)
    corpus, model = open_corpus(settings.input, settings), load_model(settings.model)
    if not (layers := choose("layers", settings.layers, 0, model.config.layers)):
        raise BertAttnError("--layers names no layer to map")
    reservoirs, skipped = _search(settings, corpus)
    _require_some({word: one.found for word, one in reservoirs.items()}, "--input has")
    writes = Writes(["atlas"], [PAGE_FILE], report=settings.report)
    with start_run("atlas", settings, model, {"input": corpus}, writes, all_read=True) as run:
        run.output.provenance["versions"] = library_versions(*["umap-learn"] * (method == "UMAP"))
        run.account.skip("input", skipped)
        mapped, counts = [], {}
        for word, reservoir in reservoirs.items():
            kept, vectors = _embed(run, word, reservoir.sample(), layers)
            counts[word] = len(kept)
            if len(kept) < projection.FEWEST_POINTS:
                logger.warning("%r has only %d usable occurrences: no map", word, len(kept))
                continue
            with run.progress(f"{method} of {word!r}", len(layers), "layers") as progress:
                maps = _maps(settings, method, kept, vectors, layers, progress)
            described = list(map(_described, kept))
            mapped.append(
                {"word": word, "found": reservoir.found, "occurrences": described, "layers": maps}
            )
        _require_some(counts, "within --max_length, --input has")
        result = {
            "model": model.name,
            "projection": method,
            "layers": list(layers),
            "words": mapped,
            "missing": [word for word, n in counts.items() if n < projection.FEWEST_POINTS],
        }
        result = run.write_result(ATLAS, result, indent=None)
        _write_tables(run, mapped)
        run.folder.write_text(PAGE_FILE, atlas_page(result))
    draw_report(run)
    return ShownAtlas(result)


def _method(settings: AtlasSettings) -> str:
    if settings.projection != "pca" and projection.has_umap():
        return "UMAP"
    advice = "Install this project with its [umap] extra"
    if settings.projection == "umap":
        raise BertAttnError(f"--projection=umap needs umap-learn. {advice}, or choose pca")
    if settings.projection == "auto":
        logger.warning("umap-learn is not installed, so the maps use PCA. %s for UMAP", advice)
    return "PCA"


def _search(settings: AtlasSettings, corpus: Corpus) -> tuple[dict[str, Reservoir], list[Skipped]]:
    words = list({plain(w): w for w in (str(one).strip() for one in settings.words) if w}.values())
    if not words:
        raise BertAttnError("--words names no word. Give some, as in --words=bank,light")
    finder, skipped = Finder(words, settings.match == "lemma"), []
    # Seeded by the word, so that its sample is the same whatever other words are asked for.
    reservoirs = [
        Reservoir(settings.occurrences, np.random.default_rng([settings.seed, *map(ord, plain(w))]))
        for w in words
    ]
    with Progress("searching", None, unit="inputs", enabled=settings.progress, delay=3) as progress:
        for item in with_any_keys(corpus, settings):
            progress.advance()
            if isinstance(item, Skipped):
                skipped.append(item)
            elif item.tokens is not None:
                skipped.append(item.skipped("it has pieces, but no words or text to search"))
            else:
                for number, occurrence in finder.find(item):
                    reservoirs[number].offer(occurrence)
    if not finder.searched:
        needed = "lemmas, for --match=lemma" if settings.match == "lemma" else "words or text"
        raise BertAttnError(f"expected {needed}, but {corpus.files[0]} has none")
    return dict(zip(words, reservoirs, strict=True)), skipped


def _require_some(counts: dict[str, int], where: str) -> None:
    if max(counts.values()) < projection.FEWEST_POINTS:
        found = ", ".join(f"{count} of {word!r}" for word, count in counts.items())
        raise BertAttnError(
            f"a map needs {projection.FEWEST_POINTS} occurrences or more, but {where} {found}"
        )


def _embed(
    run: Run, word: str, sample: Sequence[Occurrence], layers: Sequence[int]
) -> tuple[list[Occurrence], Float[np.ndarray, "occurrence layer dim"]]:
    """Those of the occurrences that the model can reach, with their vectors."""
    if len(sample) < projection.FEWEST_POINTS:
        return list(sample), np.empty(0)
    # A tag marks the one position whose vectors are stored.
    inputs: list[Sentence] = [
        dataclasses.replace(one.sentence, senses=(SenseTag(one.position, "", ""),))
        for one in sample
    ]
    store = features(run, word, inputs, hidden_layers=layers, tagged_only=True)
    vectors = {item.index: item.hidden[:, 0].copy() for item in store if item.hidden.shape[1]}
    cut_off = len({item.index for item in store}) - len(vectors)
    run.account.note(word, {"an occurrence lies past the end of its truncated input": cut_off})
    return [sample[index] for index in vectors], np.array(list(vectors.values()))


def _maps(
    settings: AtlasSettings,
    method: str,
    occurrences: Sequence[Occurrence],
    vectors: Float[np.ndarray, "occurrence layer dim"],
    layers: Sequence[int],
    progress: Progress,
) -> list[dict[str, Any]]:
    contexts, texts = [one.context() for one in occurrences], [one.text for one in occurrences]
    maps, before = [], None
    for place, layer in enumerate(layers):
        points = vectors[:, place].astype(np.float32)
        if method == "UMAP":
            layout = projection.umap_plane(points, settings.seed)
        else:
            layout, _ = projection.principal_plane(points)
        layout = layout if before is None else projection.turned_towards(layout, before)
        layout = before = projection.within_unit_square(layout).round(4)
        regions = label_regions(layout, contexts, texts, most=settings.labels, seed=settings.seed)
        labels = [region._asdict() for region in regions]
        maps.append({"layer": layer, "points": layout.tolist(), "labels": labels})
        progress.advance()
    return maps


def _described(occurrence: Occurrence) -> dict[str, Any]:
    keys = ("text", "start", "end", "position", "sense", "pos")
    place = {"source": occurrence.sentence.source, "line": occurrence.sentence.line}
    return {key: getattr(occurrence, key) for key in keys} | place


def _write_tables(run: Run, mapped: Sequence[dict[str, Any]]) -> None:
    run.folder.write_csv(
        "atlas_occurrences.csv",
        ("word", "occurrence", *mapped[0]["occurrences"][0]),
        (
            (word["word"], number, *occurrence.values())
            for word in mapped
            for number, occurrence in enumerate(word["occurrences"])
        ),
    )
    maps = [(word["word"], layer) for word in mapped for layer in word["layers"]]
    run.folder.write_csv(
        "atlas_points.csv",
        ("word", "layer", "occurrence", "x", "y"),
        (
            (word, layer["layer"], number, *point)
            for word, layer in maps
            for number, point in enumerate(layer["points"])
        ),
    )
    keys = ("text", "x", "y", "count", "score")
    run.folder.write_csv(
        "atlas_labels.csv",
        ("word", "layer", *keys),
        (
            (word, layer["layer"], *map(label.get, keys))
            for word, layer in maps
            for label in layer["labels"]
        ),
    )
