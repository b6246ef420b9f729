"""Treebanks → Clark et al.'s probing classifiers, with their attachment scores."""

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.loading import load_model
from bert_attn_jax.pipelines.in_python import gives_results
from bert_attn_jax.probes import attention_parsers as parsers
from bert_attn_jax.probes.probing import Probing
from bert_attn_jax.probes.splits import open_treebanks
from bert_attn_jax.report import draw_report
from bert_attn_jax.results.probes import ATTENTION_PROBE, AttentionProbes, Reliance
from bert_attn_jax.settings.probes import PROBE_NAMES, ProbeAttentionSettings

# These steps compile slowly, and take few epochs.
_COMPILE_COST = 0.04


@gives_results(ProbeAttentionSettings, ATTENTION_PROBE)
def probe_attention(settings: ProbeAttentionSettings) -> AttentionProbes:
    """Trains the parsers of Clark et al. (2019, Table 3); returns attention_probe.json.

    Word i is the head of word j with p(i | j) ∝ exp Σ_k (w_k α^k_ij + u_k α^k_ji), where α^k is
    the map of attention head k. With word vectors, w_k and u_k are affine in both words' vectors.

    Example:
        result = probe_attention(train="train.conllu", dev="dev.conllu", output_dir="out")
        {probe["name"]: probe["dev"]["uas"] for probe in result["probes"]}
    """
    names = [name for name in PROBE_NAMES if name in settings.probes]
    if not names:
        raise BertAttnError(f"--probes names nothing: give some of {', '.join(PROBE_NAMES)}")
    splits, path = open_treebanks(settings), settings.word_vectors
    from_file = None if path is None else parsers.read_vectors(path, splits.corpora)
    model = load_model(settings.model)
    parsers.require_root(names, model, settings)

    with Probing.start(
        "probe_attention", ATTENTION_PROBE, settings, model, splits, word_vectors=path
    ) as probing:
        examples, vectors = parsers.read(probing, from_file, random="random_init" in names)
        trainees = [
            parsers.trainee(probing, n, vectors["dim"]) for n in names if n in parsers.INPUTS
        ]
        # Release 0.1.0 found no entry with capitals, so its checkpoints had other vectors.
        has_capitals = from_file is not None and any(w != w.lower() for w in from_file.rows)
        trained = probing.train(trainees, examples, _COMPILE_COST, *["capitals"] * has_capitals)

        gold = {s: parsers.Attachments(probing.treebanks[s].sentences) for s in probing.scored}
        entries = parsers.score(probing, names, trained, examples, gold)
        for name, (parameters, history) in trained.items():
            entries[name]["training"] = history.as_json()
            # A probe of the random model is of no use with the real one.
            if name != "random_init":
                reads = {"word_vectors": vectors} if "vectors" in parsers.INPUTS[name] else {}
                details = probing.scores_of(entries[name]) | reads
                entries[name]["file"] = probing.save(name, name, parameters, details)
        reliance = parsers.reliance(entries, trained, examples["dev"], gold["dev"], model.config)
        for name, heads in reliance.items():
            entries[name]["heads"] = heads

        result: AttentionProbes = {
            **probing.describe(),
            "probes": list(entries.values()),
            "word_vectors": vectors,
            "scored_words": {name: int(gold[s].counts[at].sum()) for name, s, at in probing.sets},
            "layers": model.config.layers,
            "heads": model.config.heads,
        }
        result = probing.write(
            ATTENTION_PROBE, result, result["probes"], ["name"], ["uas", "tree_uas"]
        )
        probing.write_curves(ATTENTION_PROBE, trained)
        rows = ((name, *head.values()) for name, heads in reliance.items() for head in heads)
        header = ("name", *Reliance.__annotations__)
        probing.run.folder.write_csv("attention_probe_heads.csv", header, rows)
    draw_report(probing.run)
    return result
