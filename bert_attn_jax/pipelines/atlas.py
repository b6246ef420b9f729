"""The context atlas: a word's occurrences as points, at every layer, with its regions named."""

import logging
from typing import cast

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.geometry import projection
from bert_attn_jax.geometry.context_maps import map_layers
from bert_attn_jax.geometry.occurrences import encode_sample, search, witnesses
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.numbering import choose
from bert_attn_jax.pipelines.in_python import Results, gives_results
from bert_attn_jax.report import draw_report
from bert_attn_jax.report.atlas_page.page import PAGE_FILE, atlas_page
from bert_attn_jax.report.page import Page
from bert_attn_jax.results.geometry import ATLAS, Atlas, MappedWord, Method
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.provenance import library_versions
from bert_attn_jax.runs.run import Run, start_run
from bert_attn_jax.settings.geometry import AtlasSettings
from bert_attn_jax.word_senses.tagged_corpus import with_any_keys

logger = logging.getLogger(__name__)


class ShownAtlas(Results):
    """As the last value of a notebook cell, it shows as its page."""

    def _repr_html_(self) -> str:
        return Page(atlas_page(cast(Atlas, self)))._repr_html_()

    def __repr__(self) -> str:
        words = ", ".join(repr(word["word"]) for word in self["words"])
        return f"<atlas of {words}: a dict of {', '.join(self)}>"


@gives_results(AtlasSettings, ATLAS, ShownAtlas)
def atlas(settings: AtlasSettings) -> Atlas:
    """Maps the contexts of some words, and returns what atlas.json holds.

    At each layer, a word's vectors [occurrence, dim] become points [occurrence, 2], and a region is
    named by a word that its sentences share (Coenen et al. 2019, section 4.1). As the last value
    of a notebook cell, the result shows as the interactive page.

    Example:
        atlas(words=["bank", "light"], input="corpus.txt", output_dir="out")
    """
    method = _method(settings)
    corpus, model = open_corpus(settings.input, settings), load_model(settings.model)
    if not (layers := choose("layers", settings.layers, 0, model.config.layers)):
        raise BertAttnError("--layers names no layer to map")
    reservoirs, skipped = search(settings, with_any_keys(corpus, settings), corpus.files[0])
    _require_some({word: one.found for word, one in reservoirs.items()}, "--input has")
    writes = Writes(["atlas"], [PAGE_FILE], report=settings.report)
    with start_run("atlas", settings, model, {"input": corpus}, writes, all_read=True) as run:
        run.output.provenance["versions"] = library_versions(*["umap-learn"] * (method == "UMAP"))
        run.account.skip("input", skipped)
        mapped, counts = list[MappedWord](), {}
        for word, reservoir in reservoirs.items():
            kept, vectors = encode_sample(run, word, reservoir.sample(), layers)
            counts[word] = len(kept)
            if len(kept) < projection.FEWEST_POINTS:
                logger.warning("%r has only %d usable occurrences: no map", word, len(kept))
                continue
            contexts = [one.context(causal=model.config.causal) for one in kept]
            texts, maps = witnesses(kept, causal=model.config.causal), []
            by_layer = map_layers(
                vectors, layers, contexts, texts, method, settings.labels, settings.seed
            )
            with run.progress(f"{method} of {word!r}", len(layers), "layers") as progress:
                for one in by_layer:
                    maps.append(one)
                    progress.advance()
            described = [one.described() for one in kept]
            mapped.append(
                {"word": word, "found": reservoir.found, "occurrences": described, "layers": maps}
            )
        _require_some(counts, "within --max_length, --input has")
        result: Atlas = {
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
    return result


def _method(settings: AtlasSettings) -> Method:
    if settings.projection != "pca" and projection.has_umap():
        return "UMAP"
    advice = "Install this project with its [umap] extra"
    if settings.projection == "umap":
        raise BertAttnError(f"--projection=umap needs umap-learn. {advice}, or choose pca")
    if settings.projection == "auto":
        logger.warning("umap-learn is not installed, so the maps use PCA. %s for UMAP", advice)
    return "PCA"


def _require_some(counts: dict[str, int], where: str) -> None:
    if max(counts.values()) < projection.FEWEST_POINTS:
        found = ", ".join(f"{count} of {word!r}" for word, count in counts.items())
        raise BertAttnError(
            f"a map needs {projection.FEWEST_POINTS} occurrences or more, but {where} {found}"
        )


def _write_tables(run: Run, mapped: list[MappedWord]) -> None:
    write = run.folder.write_csv
    header = ("word", "occurrence", *mapped[0]["occurrences"][0])
    rows = ((w["word"], n, *one.values()) for w in mapped for n, one in enumerate(w["occurrences"]))
    write("atlas_occurrences.csv", header, rows)
    maps = [(word["word"], one["layer"], one) for word in mapped for one in word["layers"]]
    points = ((*place, n, *point) for *place, one in maps for n, point in enumerate(one["points"]))
    write("atlas_points.csv", ("word", "layer", "occurrence", "x", "y"), points)
    keys = ("text", "x", "y", "count", "score")
    labels = ((*place, *map(label.get, keys)) for *place, one in maps for label in one["labels"])
    write("atlas_labels.csv", ("word", "layer", *keys), labels)
