"""A saved probe and new sentences → CoNLL-U."""

import logging
from collections.abc import Callable

from bert_attn_jax.corpora.corpus import open_corpus
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.probes.parses import Parse, load_probe, parse_corpus, parse_settings
from bert_attn_jax.runs.output import Writes
from bert_attn_jax.runs.provenance import Account
from bert_attn_jax.runs.run import start_run
from bert_attn_jax.settings.base import takes
from bert_attn_jax.settings.probes import ParseSettings

logger = logging.getLogger(__name__)

PARSED = "parsed.conllu"


@takes(ParseSettings)
def parse(settings: ParseSettings) -> list[Parse]:
    """Parses `text` or a corpus with a saved probe. With `output_dir`, also writes CoNLL-U.

    Returns a `Parse` for each sentence, in input order. `Probe` says how each kind finds a tree.

    Example:
        [chef] = parse(probe="out/probes/attention.safetensors", text="The chef ran.")
    """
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
    settings = parse_settings(settings, probe)
    items = [Sentence(text=settings.text)] if corpus is None else corpus

    if settings.output_dir is None:
        account = Account()
        for one in parse_corpus(probe, settings, items, account):
            receive(one)
        for _, source, line, reason, _ in account.skipped_rows():
            logger.warning("%s:%d: skipped: %s", source, line, reason)
        account.log()
        return
    inputs, writes = {"input": corpus, "probe": settings.probe}, Writes(files=[PARSED])
    with (
        start_run("parse", settings, probe.model, inputs, writes, all_read=True) as run,
        run.folder.create(PARSED) as file,
    ):
        for one in parse_corpus(probe, settings, items, run.account):
            file.write(one.conllu().encode("utf-8", "backslashreplace"))
            receive(one)
