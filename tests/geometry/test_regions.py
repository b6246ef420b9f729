import numpy as np

from bert_attn_jax.geometry.context_maps import label_regions


def scattered(count=300):
    """A map on which each of 200 words lies in about eight sentences, anywhere."""
    random = np.random.default_rng(0)
    contexts = [{"the", *(f"w{n}" for n in random.choice(200, 5))} for _ in range(count)]
    return random.uniform(-1, 1, (count, 2)), contexts, [str(n) for n in range(count)]


def test_a_word_of_one_corner_is_the_label_despite_strays():
    layout, contexts, sentences = scattered()
    by_distance = np.argsort(np.linalg.norm(layout - 0.8, axis=1))
    holders = sorted([*by_distance[:12], *by_distance[-2:]])
    for point in holders:
        contexts[point].add("river")
    best, *others = label_regions(layout, contexts, sentences, most=10, seed=0)
    assert (best["text"], best["count"], best["occurrences"]) == ("river", 14, holders)
    assert np.hypot(best["x"] - 0.8, best["y"] - 0.8) < 0.25
    assert len(others) <= 1


def test_a_repeated_sentence_does_not_vouch_for_its_own_words():
    layout, contexts, sentences = scattered()
    layout[:9], contexts[:9], sentences[:9] = layout[0], [{"spam"}] * 9, ["spam"] * 9
    regions = label_regions(layout, contexts, sentences, most=10, seed=0)
    assert "spam" not in [region["text"] for region in regions]


def test_a_map_of_one_spot_has_no_regions():
    assert label_regions(np.zeros((9, 2)), [{"a"}] * 9, list("abcdefghi"), most=5, seed=0) == []
