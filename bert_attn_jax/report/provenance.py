"""How a folder's results were made, from the COMMAND.run.json that each command leaves."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from markupsafe import Markup

from bert_attn_jax.files import readable_size
from bert_attn_jax.report.blocks import Block, Cell, Column, Details, Heading, Section, Table
from bert_attn_jax.results.attention import HeadResult
from bert_attn_jax.results.common import Result
from bert_attn_jax.results.record import InputFile, Record
from bert_attn_jax.results.wording import counted, mask_notes
from bert_attn_jax.sample import SAMPLE_NOTICE, SAMPLE_PATH

# Other inputs, such as word vectors and saved probes, don't say what a result is about.
_CORPUS_FLAGS = ("input", "train", "dev", "test")
_MOST_FILES = 20
# Enough of a hash to tell two files apart by eye. The record has all of it.
_HASH_DIGITS = 12


def record_of(name: str, records: Sequence[Record]) -> Record | None:
    """That of the latest run to write NAME.json."""
    writers = [record for record in records if f"{name}.json" in record["files"]]
    return max(writers, key=lambda record: record["started"], default=None)


def base_name(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def corpus_name(record: Record) -> str:
    if uses_sample(record):
        return "the bundled sample"
    files = [file for flag in _CORPUS_FLAGS for file in record["inputs"].get(flag, ())]
    names = list(dict.fromkeys(base_name(file["path"]) for file in files))
    if len(names) > 4:
        return f"{', '.join(names[:3])} and {len(names) - 3:,} more files"
    return ", ".join(names)


def model_name(result: Result, record: Record | None) -> str:
    if models := cast(Any, result).get("models"):
        return (
            f"{models[0]} against {counted(len(models) - 1, 'model') if models[2:] else models[1]}"
        )
    return str(result.get("model") or (record["model"]["name"] if record else ""))


def origin(result: Result, record: Record | None) -> str:
    """The model and corpus of a result, in a few words."""
    inputs = result.get("generated") or (corpus_name(record) if record else "")
    text = " on ".join(filter(None, [model_name(result, record), str(inputs)]))
    if record and (limit := record["settings"].get("max_inputs")):
        text += f", up to {counted(limit, 'input')}"
    return text + (", norm-weighted" if result.get("weighting") == "norm" else "")


def joint_origin(by_name: Mapping[str, Result], records: Sequence[Record]) -> str:
    """That of several results, short enough for a page's subtitle."""
    origins = _distinct(origin, by_name, records)
    if len(origins) <= 2:
        return "; ".join(origins)
    return f"{' and '.join(_distinct(model_name, by_name, records))}, on several inputs"


def uses_sample(record: Record) -> bool:
    # By its place too, since an earlier release's sample may differ from this one's.
    digest = hashlib.sha256(SAMPLE_PATH.read_bytes()).hexdigest()
    place = "/".join(SAMPLE_PATH.parts[-3:])
    return any(
        file["sha256"] == digest or file["path"].replace("\\", "/").endswith(place)
        for file in _input_files(record)
    )


def cautions(by_name: Mapping[str, Result], records: Sequence[Record]) -> list[str]:
    """What a reader must know before trusting any number of the report."""
    results = by_name.values()
    found = [SAMPLE_NOTICE] if any(map(uses_sample, records)) else []
    single = {name: result for name, result in by_name.items() if "models" not in result}
    if len(models := _distinct(model_name, single, records)) > 1:
        found.append(f"These results are not all of one model: {', '.join(models)}.")
    found += [str(notice) for result in results if (notice := result.get("notice"))]
    found += [f"{c[0].upper()}{c[1:]}." for result in results for c in result.get("cautions", ())]
    of_heads = [cast(HeadResult, result) for result in results if "special_tokens" in result]
    found += [note for result in of_heads for note in mask_notes(result)]
    if any(result.get("weighting") == "norm" for result in results):
        found.append(
            "Attention is norm-weighted here, except for gradients and probes: each weight is"
            " multiplied by the size of the vector that it carries, and each row sums to 1 again."
        )
    for record in records:
        if record["status"] != "complete":
            found.append(
                f"bert-attn {record['command']} had not finished when this page was made, so its"
                " results may be incomplete."
            )
        if counts := [sum(reasons.values()) for reasons in record["skipped"].values()]:
            # Steps read the same inputs, so their counts can't be added.
            least = "at least " if len(counts) > 1 else ""
            found.append(
                f"bert-attn {record['command']} skipped {least}{counted(max(counts), 'input')}."
                " The last section says why."
            )
    return list(dict.fromkeys(found))


def provenance_section(records: Sequence[Record]) -> Section:
    if not records:
        text = "The folder has no COMMAND.run.json, so the inputs and settings are unknown."
        return Section("How this was made", [text], text)
    blocks = [block for record in records for block in _record_blocks(record)]
    skips = "Some inputs were" if any(r["skipped"] for r in records) else "No input was"
    finding = f"Model, inputs, settings and versions. {skips} skipped."
    return Section("How this was made", blocks, finding)


def skips_table(record: Record) -> Table | None:
    rows: list[list[Cell]] = [
        [step, kind, reason, count]
        for counts, kind in ((record["skipped"], "input skipped"), (record["notes"], "noted"))
        for step, reasons in counts.items()
        for reason, count in reasons.items()
    ]
    rows += [["reading", "file passed over", f"{path}: {why}", 1] for path, why in _passed(record)]
    caption = "What was skipped or mended."
    if record["skipped"]:
        caption += f" {record['command']}.skipped.csv lists each skipped input."
    if not rows:
        return None
    *words, counts = zip(*rows, strict=True)
    columns = map(Column, ("Step", "What", "Why"), words)
    return Table([*columns, Column("Count", counts, ",")], caption)


def facts(record: Record) -> dict[str, str]:
    """The model and the inputs, each by its content as well as its name."""
    model, device = record["model"], record["device"]
    found = {
        "Model": model["name"],
        "Size": f"{model['layers']} layers × {model['heads']} heads, {model['dim']} dimensions",
        "Revision": model["revision"] or "none",
        "Weights, SHA-256": model["weights_sha256"][:_HASH_DIGITS],
        "Tokenizer, SHA-256": model["tokenizer_sha256"][:_HASH_DIGITS],
    }
    for flag, files in record["inputs"].items():
        listed = [
            f"{base_name(f['path'])} ({readable_size(f['bytes'])}, {f['sha256'][:_HASH_DIGITS]})"
            for f in files[:_MOST_FILES]
        ]
        more = f"; and {len(files) - _MOST_FILES:,} more" if len(files) > _MOST_FILES else ""
        found[f"--{flag}"] = "; ".join(listed) + more
    shares = [
        f"{step}: {unknown / pieces:.2%} ({unknown:,} of {pieces:,})"
        for step, (unknown, pieces) in record.get("unknown_pieces", {}).items()
        if pieces
    ]
    found["Unknown pieces"] = "; ".join(shares) or "not counted"
    return found | {"Device": f"{device['count']} × {device['kind']}"}


def setting_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(setting_text, value)) or "default"
    if isinstance(value, bool):
        return str(value).lower()
    return "default" if value is None else str(value)


def _distinct(
    describe: Callable[[Result, Record | None], str],
    by_name: Mapping[str, Result],
    records: Sequence[Record],
) -> list[str]:
    found = (describe(result, record_of(name, records)) for name, result in by_name.items())
    return list(dict.fromkeys(filter(None, found)))


def _input_files(record: Record) -> list[InputFile]:
    return [file for files in record["inputs"].values() for file in files]


def _passed(record: Record) -> list[tuple[str, str]]:
    return list(record.get("passed_over", {}).items())


def _record_blocks(record: Record) -> list[Block]:
    command = record["command"]
    settings = [[f"--{name}", setting_text(value)] for name, value in record["settings"].items()]
    rerun = Markup("Started {}. To run it again: <code>bert-attn {} --flagfile={}.flags</code>")
    return [
        Heading(f"bert-attn {command}"),
        rerun.format(
            record["started"].replace("T", " ").replace("+00:00", " UTC"), command, command
        ),
        Table.of_text(["What", "Value"], facts(record).items()),
        skips_table(record) or "Nothing was skipped.",
        Details(
            "Settings and versions",
            [
                Table.of_text(["Setting", "Value"], settings),
                Table.of_text(["Library", "Version"], record["versions"].items()),
            ],
        ),
    ]
