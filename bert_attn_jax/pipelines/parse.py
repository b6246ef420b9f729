"""A saved probe and new sentences → CoNLL-U."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.model.tokenization.unknown import count_unknown
from bert_attn_jax.probes.loaded_probe import (
    Probe,
    feature_settings,
    in_words,
    load_probe,
    parse_encoded,
)
from bert_attn_jax.probes.parses import Parse
from bert_attn_jax.progress import Progress
from bert_attn_jax.runs.account import Account
from bert_attn_jax.runs.chunks import cut_chunks
from bert_attn_jax.runs.claiming import Writes
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.probes import ParseSettings

logger = logging.getLogger(__name__)

PARSED = "parsed.conllu"
# Characters. Small, so that the first parses come soon.
_LARGEST_CHUNK = 50_000


@takes(ParseSettings)
def parse(settings: ParseSettings) -> list[Parse]:
    """Parses `text` or a corpus with a saved probe. With `output_dir`, also writes CoNLL-U."""
    parses: list[Parse] = []
    parse_each(settings, parses.append)
    return parses


def parse_each(settings: ParseSettings, receive: Callable[[Parse], object]) -> None:
    """Hands over each parse as it is made, in input order, and keeps none."""
    if (settings.text is None) == (settings.input is None):
        raise BertAttnError("give either a sentence as --text, or files as --input")
    corpus = None if settings.input is None else open_corpus(settings.input, settings)
    probe = load_probe(
        settings.probe, settings.model, layer=settings.layer, word_vectors=settings.word_vectors
    )
    settings = _as_trained(settings, probe)
    items = [Sentence(text=settings.text)] if corpus is None else corpus

    if settings.output_dir is None:
        account = Account()
        for one in _parses(probe, settings, items, account):
            receive(one)
        for _, source, line, reason, _ in account.skipped_rows():
            logger.warning("%s:%d: skipped: %s", source, line, reason)
        account.log()
        return
    inputs = {"input": corpus, "probe": settings.probe}
    with (
        start_run(
            "parse", settings, probe.model, inputs, Writes(files=[PARSED]), all_read=True
        ) as run,
        run.folder.create(PARSED) as file,
    ):
        for one in _parses(probe, settings, items, run.account):
            file.write(one.conllu().encode("utf-8", "backslashreplace"))
            receive(one)


def _as_trained(settings: ParseSettings, probe: Probe) -> ParseSettings:
    trained = feature_settings(probe)
    # A probe that never saw a mask may still be asked to parse one.
    if trained.pop("keep_mask", False) and not settings.keep_mask:
        raise BertAttnError(f"{settings.probe} was trained with --keep_mask. Pass --keep_mask")
    for name, value in trained.items():
        if (given := getattr(settings, name)) not in (None, value):
            raise BertAttnError(
                f"{settings.probe} was trained with --{name}={value}, not {given}. Drop --{name}"
            )
    return dataclasses.replace(settings, **trained)


def _parses(
    probe: Probe, settings: ParseSettings, items: Iterable[Sentence | Skipped], account: Account
) -> Iterator[Parse]:
    skipped: list[Skipped] = []
    aligner, engine = Aligner(probe.model, settings), Engine(probe.model, settings)
    count, tokenizer = 0, probe.model.tokenizer
    with Progress("parse", None, unit="sentences", enabled=settings.progress, delay=5) as progress:
        for chunk in cut_chunks(items, min(settings.chunk_size, _LARGEST_CHUNK)):
            sentences = [
                in_words(one, tokenizer) if isinstance(one, Sentence) else one
                for one in chunk.items
            ]
            sequences = []
            for one in aligner.encode(sentences):
                if isinstance(one, Encoded) and not one.separators:
                    sequences.append(one)
                else:
                    skipped.append(
                        one if isinstance(one, Skipped) else one.sentence.skipped("two segments")
                    )
            account.note("parse", Counter(note for one in sequences for note in one.sentence.notes))
            account.count_pieces("parse", *count_unknown(sequences, tokenizer.unknown_id))
            yield from parse_encoded(probe, engine, sequences)
            count += len(sequences)
            progress.advance(len(sentences))
    account.skip("parse", skipped)
    if not count:
        raise BertAttnError(
            f"nothing could be parsed: {skipped[0].reason} {skipped[0].detail}".strip()
        )
