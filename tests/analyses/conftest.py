import functools
import re

import pytest

from bert_attn_jax import analyze
from bert_attn_jax.analyses.analysis import NAMES
from bert_attn_jax.sample import SAMPLE_PATH

# A possessor with its clitic, a word alone, and punctuation alone.
_AWKWARD = """# newdoc id = awkward
1 Ann Ann PROPN NNP _ 3 nmod:poss _ Entity=(e1)
2 's 's PART POS _ 1 case _ _
3 dog dog NOUN NN _ 4 nsubj _ _
4 saw see VERB VBD _ 0 root _ _
5 Ann Ann PROPN NNP _ 4 obj _ Entity=(e1)

1 Yes yes INTJ UH _ 0 root _ _

1 . . PUNCT . _ 0 root _ _
2 , , PUNCT , _ 1 punct _ _
"""


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    """The bundled sample's short sentences, which need few batch shapes, and three odd ones."""
    kept = []
    for block in SAMPLE_PATH.read_text("utf-8").strip().split("\n\n"):
        lines = block.splitlines()
        kept += [line + "\n" for line in lines if line.startswith(("# newdoc", "# global"))]
        if len(re.findall(r"^\d+\t", block, re.MULTILINE)) <= 10:
            kept += [line + "\n" for line in lines if not line.startswith("#")] + ["\n"]
    header, _, rows = _AWKWARD.partition("\n")
    path = tmp_path_factory.mktemp("corpus") / "short.conllu"
    path.write_text("".join(kept) + header + "\n" + rows.replace(" ", "\t"), "utf-8")
    return path


@pytest.fixture(scope="session")
def analyzed(treebank, small_model, tmp_path_factory):
    """All analyses of `treebank`, with the given settings. Returns (results, folder)."""

    @functools.cache
    def run(**settings):
        folder = tmp_path_factory.mktemp("analyzed")
        usual = {
            "model": small_model,
            "analyses": NAMES,
            "window_length": 32,
            "min_count": 10,
            "report": False,
            "progress": False,
        }
        return analyze(treebank, folder, **usual | settings), folder

    return run
