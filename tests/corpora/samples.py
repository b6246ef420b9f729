"""A small clean file in each text format, and a way to compare what is read from files."""

import dataclasses

from bert_attn_jax.corpora.sentence import Sentence


def conllu(*rows):
    """Rows are written with | for a tab; those with fewer than ten columns are filled with _."""
    lines = []
    for row in rows:
        cells = row.split("|")
        is_word = row[:1].isdigit()
        lines.append("\t".join(cells + ["_"] * (10 - len(cells))) if is_word else row)
    return "\n".join(lines) + "\n\n"


def content(items):
    """Everything but where it stood."""
    return [
        dataclasses.replace(item, source="", line=0) if isinstance(item, Sentence) else item[2:]
        for item in items
    ]


TEXT = 'The café opens, they say.\n"Yes," said Zoë.\n\nA new document.\n'

JSON_LINES = (
    '{"text": "The café opens.", "id": 1}\n'
    '{"words": ["Zoë", "ran"], "heads": [2, 0], "relns": ["nsubj", "root"]}\n'
)

JSON = "[\n" + JSON_LINES.replace("}\n{", "},\n{") + "]\n"

CSV = 'id,text,label\n1,"The café opens, they say.",a\n2,"""Yes,"" said Zoë.",b\n'

TSV = 'id\ttext\tlabel\n1\tThe café opens, they say.\ta\n2\t"Yes," said Zoë.\tb\n'

CONLLU = conllu(
    "# newdoc id = first",
    "# sent_id = s1",
    "1|Zoë|Zoë|PROPN|NNP|Number=Sing|2|nsubj|_|Entity=(e1-person-1)",
    "2|ran|run|VERB|VBD|Tense=Past|0|root",
) + conllu(
    "# sent_id = s2",
    "1|She|she|PRON|PRP|_|2|nsubj|_|Entity=(e1-person-1)",
    "2|won|win|VERB|VBD|_|0|root",
)

CONLL2012 = (
    "#begin document (tale); part 000\n"
    "tale\t0\t0\tZoë\tNNP\t(TOP(S(NP*)\t-\t-\t-\tAnn\t(PERSON)\t(1)\n"
    "tale\t0\t1\tran\tVBD\t(VP*)))\trun\t01\t-\tAnn\t*\t-\n"
    "\n"
    "tale\t0\t0\tThe\tDT\t(TOP(S(NP*\t-\t-\t-\tAnn\t*\t(1\n"
    "tale\t0\t1\tgirl\tNN\t*)))\t-\t-\t-\tAnn\t*\t1)\n"
    "\n"
    "#end document\n"
)

DEPENDENCY_TEXT = "Zoë 2-nsubj\nran 0-root\n\nGo 0-root\n! 1-punct\n"

SEMCOR = """<contextfile concordance=brown>
<context filename=tale paras=yes>
<p pnum=1>
<s snum=1>
<wf cmd=ignore pos=DT>The</wf>
<wf cmd=done pos=NN lemma=ice_cream wnsn=1 lexsn=1:13:00::>ice_cream</wf>
<punc>&</punc>
<wf cmd=done pos=JJ lemma=only wnsn=0 lexsn=5:00:00:single(a):00>only</wf>
<wf cmd=done pos=VB lemma=go wnsn=2;1 lexsn=2:41:00::;2:38:00::>went</wf>
</s>
<s snum=2>
<wf cmd=tag pos=NN>café</wf>
</s>
</p>
</context>
</contextfile>
"""

RAGANATO = """<?xml version="1.0" encoding="UTF-8" ?>
<corpus lang="en" source="tales">
<text id="d000">
<sentence id="d000.s000">
<wf lemma="zoë" pos="NOUN">Zoë</wf>
<wf lemma="&apos;s" pos="PRT">&apos;s</wf>
<instance id="d000.s000.t000" lemma="ice_cream" pos="NOUN">ice cream</instance>
</sentence>
</text>
<text id="d001">
<sentence id="d001.s000">
<instance id="d001.s000.t000" lemma="go" pos="VERB">Go</instance>
</sentence>
</text>
</corpus>
"""

CONLL2009 = (
    "1\tZoë\tzoë\tzoe\tNNP\tNN\tsg\t_\t2\t0\tSBJ\tROOT\t_\t_\tA0\n"
    "2\tran\trun\tran\tVBD\tVBN\tpast\t_\t0\t1\tROOT\tAPPO\tY\trun.02\t_\n"
    "\n"
    "1\tOh\toh\toh\tUH\tUH\t_\t_\t0\t0\tROOT\tROOT\t_\t_\n"
)

CORENLP = "1\tZoë\tZoë\tNNP\tPERSON\t2\tnsubj\n2\tran\trun\tVBD\tO\t0\tROOT\n\n"

CLUSTERS = (
    '{"doc_key": "tale", "sentences": [["Zoë", "ran", "."], ["The", "girl", "won"]],'
    ' "speakers": [["a", "a", "a"], ["b", "b", "b"]], "clusters": [[[0, 0], [3, 4]], [[5, 5]]]}\n'
)

UFSAC = """<corpus>
<document id="d0"><paragraph><sentence id="d0.s0">
<word surface_form="Zoë" pos="NNP"/>
<word surface_form="went" lemma="go" wn30_key="go%2:41:00::;go%2:38:00::" id="d0.s0.t0"/>
</sentence></paragraph></document>
<document id="d1"><paragraph><sentence id="d1.s0">
<word surface_form="ice_cream" wn30_key="ice_cream%1:13:00::"/>
<word surface_form="melts" wn16_key="melt%2:30:00::"/>
</sentence></paragraph></document>
</corpus>
"""

# File name: (format, content).
CLEAN = {
    "a.txt": ("text", TEXT),
    "a.jsonl": ("jsonl", JSON_LINES),
    "a.json": ("json", JSON),
    "a.csv": ("csv", CSV),
    "a.tsv": ("csv", TSV),
    "a.conllu": ("conllu", CONLLU),
    "a.v4_gold_conll": ("conll2012", CONLL2012),
    "dev.txt": ("dependency_text", DEPENDENCY_TEXT),
    "br-a01": ("semcor", SEMCOR),
    "a.data.xml": ("sense_xml", RAGANATO),
    "2009.txt": ("conllu", CONLL2009),
    "corenlp.conll": ("conllu", CORENLP),
    "clusters.jsonlines": ("jsonl", CLUSTERS),
    "ufsac.xml": ("sense_xml", UFSAC),
}
