import pytest

QUIET = {"report": False, "progress": False}

_NOUNS = ("cat", "dog", "bird", "man", "girl", "king")
_VERBS = ("saw", "liked", "followed", "heard")


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    """24 sentences of one length, so that they need one batch shape."""
    blocks = []
    for number in range(24):
        words = ["The", _NOUNS[number % 6], _VERBS[number % 4], "a", _NOUNS[number // 4], "."]
        heads, relations = (2, 3, 0, 5, 3, 3), ("det", "nsubj", "root", "det", "obj", "punct")
        rows = zip(range(1, 7), words, heads, relations, strict=True)
        blocks.append("".join(f"{n}\t{w}\t_\t_\t_\t_\t{h}\t{r}\t_\t_\n" for n, w, h, r in rows))
    path = tmp_path_factory.mktemp("corpus") / "trees.conllu"
    path.write_text("\n".join(blocks) + "\n")
    return path


@pytest.fixture(scope="session")
def stimuli(tmp_path_factory):
    """12 items under two conditions."""
    lines = ["item,condition,text,source,target"]
    for item in range(12):
        noun, verb = _NOUNS[item % 6], _VERBS[item % 4]
        for condition, other in (("near", "unflappable"), ("far", "very old")):
            lines.append(f'{item},{condition},"The {other} {noun}, we {verb}, ran.",ran,{noun}')
    path = tmp_path_factory.mktemp("corpus") / "stimuli.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def tuned(small_model):
    """The small model, with other queries in the first head of its second layer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download(small_model.name, "model.safetensors"))
    weights["bert.encoder.layer.1.attention.self.query.weight"][:64] *= -1
    return small_model.with_weights(weights, "tuned")
