"""A corpus: any number of files, in any of the formats, as one stream of sentences."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

from bert_attn_jax.corpora.conll2012 import read_conll2012
from bert_attn_jax.corpora.conllu import read_conllu
from bert_attn_jax.corpora.detection import NotACorpus, detect_format
from bert_attn_jax.corpora.fillers import RESTORE, WITHHELD, is_withheld, unescaped
from bert_attn_jax.corpora.finding import find, kind_by_name
from bert_attn_jax.corpora.in_memory import as_source
from bert_attn_jax.corpora.iob import read_iob
from bert_attn_jax.corpora.json_files import read_json, read_json_lines
from bert_attn_jax.corpora.sense_files import read_semcor, read_sense_xml
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.corpora.source import STANDARD_INPUT, InputWatch, Source
from bert_attn_jax.corpora.stream import MALFORMED, Documents, Stream
from bert_attn_jax.corpora.tables import read_parquet, read_table
from bert_attn_jax.corpora.text_files import read_dependency_text, read_text
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.settings.base import Corpora
from bert_attn_jax.settings.common import ReadSettings
from bert_attn_jax.settings.corpora import InMemory, corpora_in

_log = logging.getLogger(__name__)

_READERS: dict[str, Callable[[Source, ReadSettings, Documents], Stream]] = {
    "text": read_text,
    "json": read_json,
    "jsonl": read_json_lines,
    "csv": read_table,
    "parquet": read_parquet,
    "conllu": read_conllu,
    "conll2012": read_conll2012,
    "iob": read_iob,
    "dependency_text": read_dependency_text,
    "semcor": read_semcor,
    "sense_xml": read_sense_xml,
}


class Corpus:
    """Streams its files anew each time that it is iterated, in flat memory.

    `formats` has the format of each of `files`. `passed_over` maps each file that a folder or a
    glob held, but that is no corpus, to what it is.
    """

    def __init__(
        self,
        files: Sequence[tuple[Source, str]],
        settings: ReadSettings,
        passed_over: dict[str, str],
    ) -> None:
        self._files = files
        self._settings = settings
        self.files = tuple(source.given for source, _ in files)
        self.formats = tuple(format_ for _, format_ in files)
        self.passed_over = passed_over
        self.watch = InputWatch(source for source, _ in files)

    def __iter__(self) -> Stream:
        documents = Documents()
        stop_at_faults = self._settings.malformed == "error"
        unescape = self._settings.penn_escapes == "unescape"
        item = None
        any_read = any_withheld = False
        for source, format_ in self._files:
            documents.end()
            withheld = False
            for item in _READERS[format_](source, self._settings, documents):
                if not isinstance(item, Skipped):
                    may_be_filler = item.heads or format_ in ("conllu", "conll2012")
                    withheld = (
                        is_withheld(item, after_withheld=withheld) if may_be_filler else False
                    )
                    if withheld:
                        any_withheld = True
                        source.warn(f"{WITHHELD}. Such sentences are skipped. {RESTORE}", item.line)
                        yield item.skipped(WITHHELD)
                    else:
                        any_read = True
                        yield unescaped(item) if unescape else item
                elif item.reason == MALFORMED and stop_at_faults:
                    raise BertAttnError(
                        f"{item.source}:{item.line}: {item.detail}.\n"
                        "Mend it, or pass --malformed=skip to leave out and list such sentences."
                        + f" If the file's format is not {format_}, give --input_format"
                        * (not source.name.startswith("<") or source.name == STANDARD_INPUT)
                    )
                else:
                    yield item
        if any_withheld and not any_read:
            raise BertAttnError(f"{_listed(self.files)}: {WITHHELD}. {RESTORE}")
        if item is None:
            raise BertAttnError(f"expected a corpus, but {_listed(self.files)} has no sentences")

    def __repr__(self) -> str:
        return f"Corpus({_listed(self.files)})"

    @classmethod
    def joined(cls, parts: Sequence["Corpus"]) -> "Corpus":
        files = [file for part in parts for file in part._files]
        times = Counter(os.path.realpath(source.path) for source, _ in files)
        if repeated := [path for path, count in times.items() if count > 1]:
            _log.warning("Given more than once, so counted more than once: %s", _listed(repeated))
        passed_over = {name: kind for part in parts for name, kind in part.passed_over.items()}
        return cls(files, parts[0]._settings, passed_over)

    def fingerprint(self) -> list[dict[str, Any]]:
        """The path, size and SHA-256 of each file as it is stored."""
        return [dict(source.fingerprint) for source, _ in self._files]

    def glance(self) -> list[tuple[int, str]]:
        """The size of each file, and a hash of its start."""
        return [source.glance for source, _ in self._files]


def open_corpus(given: Corpora, settings: ReadSettings | None = None) -> Corpus:
    """Finds the files and their formats: of files, folders, globs, URLs, "-" and data in memory."""
    is_checked = isinstance(given, tuple) and all(isinstance(one, str | InMemory) for one in given)
    parts = cast(Any, given) if is_checked else corpora_in("corpus", given)
    if not parts:
        raise BertAttnError("expected a corpus, but no file, folder or glob was given")
    return Corpus.joined([open_part(one, settings or ReadSettings()) for one in parts])


def open_part(given: str | InMemory, settings: ReadSettings) -> Corpus:
    if isinstance(given, InMemory):
        return Corpus([(as_source(given), "jsonl")], settings, {})
    sources, searched = find(given)
    passed_over: dict[str, str] = {}
    if searched:
        return Corpus(_corpus_files(given, sources, settings, passed_over), settings, passed_over)
    return Corpus([(source, detect_format(source, settings)) for source in sources], settings, {})


def _corpus_files(
    path: str, sources: list[Source], settings: ReadSettings, passed_over: dict[str, str]
) -> list[tuple[Source, str]]:
    """Sorts what a folder or a glob holds into corpus files and the rest."""
    files, others = [], {}
    runs = tuple(os.path.dirname(s.name) + "/" for s in sources if s.name.endswith(".run.json"))
    for source in sources:
        if source.name.startswith(runs):
            others[source.name] = "in a run's output folder"
            continue
        # A glob such as *.md asks for just those files.
        asked_for = source.suffix and "*" in path and path.lower().endswith(source.suffix)
        kind = kind_by_name(source.name)
        if kind and (kind == "documentation" or not asked_for):
            others[source.name] = kind
            continue
        try:
            files.append((source, detect_format(source, settings)))
        except NotACorpus as refusal:
            others[source.name] = refusal.kind
    # Treebanks ship x.txt beside x.conllu, with the same sentences.
    treebanks = {_stem(source) for source, format_ in files if format_ == "conllu"}
    for source, format_ in files:
        if format_ == "text" and _stem(source) in treebanks:
            others[source.name] = "the raw text of a treebank beside it"
    files = [(source, format_) for source, format_ in files if source.name not in others]

    described = _listed([f"{os.path.basename(name)} ({kind})" for name, kind in others.items()])
    if not files:
        raise BertAttnError(f"expected a corpus in {path}, but found {described or 'no files'}")
    if others:
        expected = set(others.values()) == {"documentation"}
        _log.log(
            logging.INFO if expected else logging.WARNING, "Passed over in %s: %s", path, described
        )
    formats = Counter(format_ for _, format_ in files)
    if len(formats) > 1:
        mixture = ", ".join(f"{count} as {format_}" for format_, count in formats.items())
        _log.warning("The files in %s differ in format, and all are read: %s", path, mixture)
    passed_over.update(others)
    return files


def _stem(source: Source) -> str:
    return source.name.lower().rpartition(source.suffix or "/")[0]


def _listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
