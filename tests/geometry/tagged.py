"""A small sense-tagged corpus, made up and model-labelled, in SemCor's and Raganato's formats."""

import json
from types import SimpleNamespace

import numpy as np

from bert_attn_jax import attend, extract

# Each sense's number in the index, and the words that stand around it.
SENSES = {
    "bank%1:17:01::": (1, "river muddy water shore fishing stream"),
    "bank%1:14:00::": (2, "money loan credit cash account savings"),
    "bank%2:40:00::": (1, "they we always online never will"),
    "play%2:33:00::": (1, "football team game tennis match ball"),
    "play%2:36:01::": (2, "piano music guitar song violin jazz"),
    "light%5:00:00:pale:00": (2, "blue colour green pale shade pink"),
    "light%3:00:01::": (1, "weight heavy load bag carry feather"),
}
NEVER_TAGGED = {"otter%1:05:00::": 1, "otter%1:27:00::": 2}
POS = {"1": "NOUN", "2": "VERB", "3": "ADJ", "5": "ADJ"}


def lemma_and_pos(key):
    lemma, _, rest = key.partition("%")
    return lemma, POS[rest[0]]


def make_sentences(count, seed):
    """(words, {position: keys}). A third of the context misleads, so that no layer is perfect."""
    random, keys = np.random.default_rng(seed), list(SENSES)
    sentences = []
    for number in range(count):
        key = keys[number % len(keys)]
        pools = [key if random.random() < 0.67 else random.choice(keys) for _ in range(4)]
        words = [str(random.choice(SENSES[pool][1].split())) for pool in pools]
        position = int(random.integers(5))
        words.insert(position, lemma_and_pos(key)[0] + "s" * (number % 5 == 0))
        sentences.append(([*words, "."], {position: (key,)}))
    return sentences


def write_semcor(path, sentences, per_document=7):
    lines = []
    for start in range(0, len(sentences), per_document):
        lines.append(f"<contextfile concordance=brown>\n<context filename=br-{start} paras=yes>")
        for number, (words, tags) in enumerate(sentences[start : start + per_document], 1):
            lines.append(f"<s snum={number}>")
            for position, word in enumerate(words):
                sense = "cmd=ignore"
                if keys := tags.get(position):
                    lexsn = ";".join(key.partition("%")[2] for key in keys)
                    sense = f"cmd=done lemma={lemma_and_pos(keys[0])[0]} wnsn=1 lexsn={lexsn}"
                lines.append(f"<wf {sense}>{word}</wf>")
            lines.append("</s>")
        lines.append("</context>\n</contextfile>")
    path.write_text("\n".join(lines) + "\n")
    return path


def write_xml(folder, name, sentences, data_sets=("",)):
    """Returns the paths of the XML file and of its key file."""
    lines, gold = ['<corpus lang="en">\n<text id="d000">'], []
    for number, (words, tags) in enumerate(sentences):
        prefix = f"{data_sets[number % len(data_sets)]}d000.s{number:03d}"
        lines.append(f'<sentence id="{prefix}">')
        for position, word in enumerate(words):
            if keys := tags.get(position):
                (lemma, pos), id_ = lemma_and_pos(keys[0]), f"{prefix}.t{position:03d}"
                lines.append(f'<instance id="{id_}" lemma="{lemma}" pos="{pos}">{word}</instance>')
                gold.append(" ".join((id_, *keys)))
            else:
                lines.append(f"<wf>{word}</wf>")
        lines.append("</sentence>")
    data, key_file = folder / f"{name}.data.xml", folder / f"{name}.gold.key.txt"
    data.write_text("\n".join([*lines, "</text>\n</corpus>\n"]))
    key_file.write_text("\n".join(gold) + "\n")
    return data, key_file


def make_corpus(folder, model):
    train, test = make_sentences(140, seed=0), make_sentences(42, seed=1)
    train += [
        (
            ["the", "bank", "by", "the", "bank", "."],
            {1: ("bank%1:14:00::",), 4: ("bank%1:17:01::",)},
        ),
        (["we", "play", "on", "."], {1: ("play%2:36:01::", "play%2:33:00::")}),
        (["a", "bank", "of", "fog", "."], {1: ("bank%1:99:00::",)}),
        (["nothing", "tagged", "."], {}),
    ]
    test += [
        (["an", "otter", "will", "play"], {1: ("otter%1:05:00::",), 3: tuple(SENSES)[3:5]}),
        (["otter", "and", "zorp"], {0: ("otter%1:27:00::",), 2: ("zorp%1:05:00::",)}),
    ]
    numbers = {key: number for key, (number, _) in SENSES.items()} | NEVER_TAGGED
    index = folder / "index.sense"
    index.write_text("".join(f"{key} 00000001 {n} 0\n" for key, n in sorted(numbers.items())))
    data, gold = write_xml(folder, "all", test, ("first.", "second."))

    known = {}

    def read_corpus():
        """By way of extract, which keeps every word in float32 and knows nothing of tags."""
        path = folder / "plain.jsonl"
        path.write_text("".join(json.dumps({"words": words}) + "\n" for words, _ in train + test))
        arrays = {"level": "word", "layers": "none", "hidden_layers": "all", "dtype": "float32"}
        store = extract(input=path, model=model, output_dir=path.with_suffix(""), **arrays)
        known.update({tuple(item.words): np.float64(item.hidden[:, 1:-1]) for item in store})

    def hidden(*words):
        """[layer, word, dim]."""
        if not known:
            read_corpus()
        if words not in known:
            item = attend(words, model=model, level="word", layers="none", hidden_layers="all")
            known[words] = np.float64(item.hidden[:, 1:-1])
        return known[words]

    shared = {"model": model, "cache_dir": folder / "features", "progress": False}
    training = shared | {"train": write_semcor(folder / "br-a01", train), "sense_index": index}
    return SimpleNamespace(
        train=train,
        test=test,
        numbers=numbers,
        hidden=hidden,
        training=training,
        testing=training | {"test": data, "gold": gold},
    )


def plain_vectors(corpus):
    """Each sense's training vectors, as [occurrence, layer, dim]."""
    vectors = {}
    for words, tags in corpus.train:
        for position, keys in tags.items():
            if keys[0] in corpus.numbers:
                vectors.setdefault(keys[0], []).append(corpus.hidden(*words)[:, position])
    return {key: np.array(own) for key, own in vectors.items()}


def cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def plain_answers(corpus, layer, projection=None):
    """(answer, gold keys) for each test instance, by loops."""
    projection = np.eye(128) if projection is None else projection
    centroids = {k: v[:, layer].mean(axis=0) @ projection for k, v in plain_vectors(corpus).items()}
    answers = []
    for words, tags in corpus.test:
        for position, keys in tags.items():
            vector, word = corpus.hidden(*words)[layer, position], lemma_and_pos(keys[0])
            scores = {
                key: cosine(vector @ projection, centroid)
                for key, centroid in centroids.items()
                if lemma_and_pos(key) == word
            } or {key: -n for key, n in corpus.numbers.items() if lemma_and_pos(key) == word}
            answers.append((max(scores, key=scores.get, default=None), keys))
    return answers


def plain_f1(answers):
    right = sum(answer in keys for answer, keys in answers)
    precision = right / sum(answer is not None for answer, _ in answers)
    recall = right / len(answers)
    return 2 * precision * recall / (precision + recall)
