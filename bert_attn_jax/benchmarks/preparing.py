"""Makes the workload. It runs in a worker, so that the main process never takes the device."""

import platform
from collections import Counter
from pathlib import Path
from typing import Any

from bert_attn_jax.analyses.importance import lacking_for_pieces
from bert_attn_jax.benchmarks import workload
from bert_attn_jax.benchmarks.workload import Inputs, Record, Workload
from bert_attn_jax.corpora.corpus import Corpus, open_corpus
from bert_attn_jax.corpora.sentence import Skipped
from bert_attn_jax.engine.devices import describe
from bert_attn_jax.engine.engine import Engine
from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.model.tokenization.alignment import NO_PIECES, ONLY_A_SPACE, Aligner
from bert_attn_jax.model.tokenization.encoded import Encoded
from bert_attn_jax.processor import BFLOAT16_UNITS, this_processor, usable_cores
from bert_attn_jax.runs.provenance import library_versions
from bert_attn_jax.sample import SAMPLE_PATH
from bert_attn_jax.settings.bench import BenchSettings
from bert_attn_jax.settings.common import TokenSettings

_CPU_TOKENS = 4096
_ACCELERATOR_TOKENS = 262_144
_TEXT_TO_PART = 250
_MOST_TEXT_TOKENS = 4_000_000


class Preparation:
    def __init__(self, settings: BenchSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._model = load_model(settings.model)
        self._aligner = Aligner(self._model, TokenSettings())
        self._left_out: Counter[str] = Counter()

    def workload(self) -> Workload:
        settings, model, config = self._settings, self._model, self._model.config
        engine = Engine(model, settings)
        device = describe(engine.devices)
        tokens = settings.tokens or (
            _CPU_TOKENS if device["platform"] == "cpu" else _ACCELERATOR_TOKENS
        )

        corpora = {"input": open_corpus(settings.input or SAMPLE_PATH, settings)}
        sequences = training = self._usable(corpora["input"])
        if settings.train:
            corpora["train"] = open_corpus(settings.train, settings)
            training = self._usable(corpora["train"])
        records = [_record(sequence) for sequence in sequences]
        trees = [one for one in map(_record, training) if one.get("heads", ()).count(0) == 1]
        part = workload.even_part(records, tokens)
        sized = [
            (word, one.row_sizes[row])
            for one in sequences
            for word, row in zip(one.words, one.word_rows, strict=True)
        ]

        def segments(length: int, tokens: int) -> Inputs:
            made = workload.segments_of(sized, length, tokens, self._aligner.special_count())
            return self._write(f"segments-{length}-{tokens}", made)

        return Workload(
            corpus=self._write("corpus", records),
            first_sentences=self._write("first", records[: workload.PROCESS_SENTENCES]),
            part=self._write("part", part),
            half_part=self._write("half", workload.even_part(records, tokens // 2)),
            quarter_part=self._write("quarter", workload.even_part(records, tokens // 4)),
            segments=segments(min(workload.SEGMENT_LENGTH, config.max_length), tokens),
            long_segments=segments(min(workload.LONG_SEGMENT_LENGTH, config.max_length), tokens),
            by_length={
                length: segments(length, tokens // 2)
                for length in workload.SWEPT_LENGTHS
                if length <= config.max_length
            },
            trees=self._write("trees", trees) if trees else None,
            part_has_trees=all("heads" in record for record in part),
            part_words=sum(len(record["words"]) for record in part),
            text=self._text(
                records + trees * bool(settings.train),
                min(tokens * _TEXT_TO_PART, _MOST_TEXT_TOKENS),
            ),
            left_out=self._left_out,
            source=model.source,
            model=model.name,
            revision=model.revision,
            opener=model.tokenizer.special_tokens.opening[0] if config.causal else None,
            heads=config.layers * config.heads,
            lacking_for_pieces=lacking_for_pieces(model),
            flops_per_token=dense_flops(config),
            batch_tokens=engine.batch_tokens,
            provenance={
                "model": model.provenance(),
                "inputs": {flag: corpus.fingerprint() for flag, corpus in corpora.items()},
                "versions": library_versions("torch", "onnxruntime"),
                "device": device,
                "host": _describe_host(),
            },
        )

    def _usable(self, corpus: Corpus) -> list[Encoded]:
        usable = []
        for one in self._aligner.encode(list(corpus)):
            if isinstance(one, Skipped):
                self._left_out[one.reason] += 1
            elif (
                len(one.words) > one.first_segment_words
                or one.sentence.tokens
                or {NO_PIECES, ONLY_A_SPACE} & {*one.sentence.notes}
            ):
                self._left_out["a pair, ready-made pieces or a word with none: no peer's job"] += 1
            else:
                usable.append(one)
        if not usable:
            reasons = "; ".join(f"{count:,} {why}" for why, count in self._left_out.items())
            raise BertAttnError(f"{corpus.files[0]} has no input to time: {reasons}")
        return usable

    def _write(self, name: str, records: list[Record]) -> Inputs:
        return Inputs.write(self._folder / f"{name}.jsonl", records)

    def _text(self, records: list[Record], tokens: int) -> Inputs:
        """Plain text, a sentence to a line: the corpus, as many times over as it takes."""
        times = -(-tokens // sum(record["pieces"] for record in records))
        path = self._folder / "text.txt"
        path.write_text("".join(" ".join(one["words"]) + "\n" for one in records) * times, "utf-8")
        return Inputs(path, len(records) * times, sum(one["pieces"] for one in records) * times)


def dense_flops(config: EncoderConfig) -> int:
    """For one token, up to the last layer's queries and keys."""
    return 2 * ((config.layers - 1) * config.block_weights + config.query_and_key_weights)


def _record(sequence: Encoded) -> Record:
    record: Record = {"words": sequence.words, "pieces": len(sequence.ids)}
    if (heads := sequence.sentence.heads) is not None:
        record |= {"heads": heads, "relns": sequence.sentence.relations or ("dep",) * len(heads)}
    return record


def _describe_host() -> dict[str, Any]:
    processor, flags = this_processor()
    units = ("avx2", "avx512f", "amx_tile", *BFLOAT16_UNITS)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor,
        "vector_units": [unit for unit in units if unit in flags],
        "cores": usable_cores(),
    }
