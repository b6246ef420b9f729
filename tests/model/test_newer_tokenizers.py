"""The tokenizers of decoders and of the later encoders, against their own libraries."""

import json
import pickle
import random
from types import SimpleNamespace

import pytest
import tokenizers

from bert_attn_jax import BertAttnError
from bert_attn_jax.corpora.sentence import Sentence, Skipped
from bert_attn_jax.model.families import parse_config
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.model.tokenization.loading import load_tokenizer
from bert_attn_jax.settings.common import RunSettings
from tests.model import vocabularies
from tests.model.architectures import REAL, config_of
from tests.model.test_tokenizers import AWKWARD
from tests.model.tiny import word_piece
from tests.model.vocabularies import END, LINES

PARTS = (
    "don't",
    "U.S.",
    "10",
    "well-known",
    "東京",
    "the",
    "Cat",
    "e\u0301",
    "🙂",
    "'s",
    ".",
    "so:",
)
GAPS = ("", " ", " ", " ", "  ", "     ", " " * 30, "\t", "\n", "\n\n", " \n ", "\r\n")
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
QWEN = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": END}
BUILT = ("llama prepend", "llama prepend normalized", "llama first", "llama always", "qwen2")
# With the token that opens an input.
OPENERS = dict.fromkeys(BUILT, "<s>") | {"qwen2": END}
PUBLISHED = dict.fromkeys((REAL[3], "EleutherAI/pythia-70m"), END) | {REAL[5]: "<|im_start|>"}
PUBLISHED |= {REAL[0]: "[CLS]", REAL[1]: "<s>", REAL[2]: "[CLS]"}
JOINED_BY_A_SPACE = ("qwen2", REAL[3], REAL[5], "EleutherAI/pythia-70m")


def random_texts(count=150, parts=PARTS, gaps=GAPS):
    chance = random.Random(0)
    for _ in range(count):
        words = chance.choices(parts, k=chance.randint(1, 6))
        yield "".join(chance.choice(gaps) + word for word in words) + chance.choice(gaps)


def without_weights(source):
    repository = Repository(str(source))
    config = parse_config(repository.read_json("config.json"), "the model")
    tokenizer = load_tokenizer(repository, causal=config.causal)
    return SimpleNamespace(name="the model", config=config, tokenizer=tokenizer)


def write(folder, family, files, **more):
    config = {key: one for key, one in config_of(family).items() if "token_id" not in key}
    config |= {"max_position_embeddings": 4096} | more
    for name, content in ({"config.json": config} | files).items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return without_weights(folder)


def encode(model, sentences, **settings):
    # As a worker gets it.
    return pickle.loads(pickle.dumps(Aligner(model, RunSettings(**settings)))).encode(sentences)


def rows(model, encoded):
    pieces = iter(model.tokenizer.pieces(encoded.ids))
    return [[next(pieces) for _ in range(size)] for size in encoded.row_sizes]


@pytest.fixture(
    scope="module", params=[*BUILT, *(pytest.param(n, marks=pytest.mark.slow) for n in PUBLISHED)]
)
def case(request, tmp_path_factory):
    name = request.param
    if name in PUBLISHED:
        own = tokenizers.Tokenizer.from_file(str(Repository(name).find("tokenizer.json")))
        own.no_padding()
        own.no_truncation()
        model = without_weights(name)
    else:
        family, *form = name.split()
        own = vocabularies.llama_style(form[0]) if form else vocabularies.byte_level("qwen")
        own.add_special_tokens(["[e1]"])
        definition = json.loads(own.to_str())
        # As in the first conversions of Llama.
        for token in definition["added_tokens"][: 3 * ("normalized" in form)]:
            token["normalized"] = True
        files = {"tokenizer.json": definition, "tokenizer_config.json": LLAMA if form else QWEN}
        stated = {} if form else {"bos_token_id": own.token_to_id(END)}
        model = write(tmp_path_factory.mktemp(family), family, files, **stated)
    opener = own.token_to_id((OPENERS | PUBLISHED)[name])

    def ids(text, pair=None):
        if pair and not pair[0].isspace() and name in JOINED_BY_A_SPACE:
            pair = " " + pair
        found = own.encode(text, pair).ids
        return found if found[0] == opener else [opener, *found]

    return SimpleNamespace(name=name, model=model, ids=ids)


def test_text_and_pairs_get_the_tokenizers_own_ids(case):
    texts = [*LINES[:30], *AWKWARD, *random_texts(parts=(*PARTS, "[e1]")), "a▁ b▁  c"]
    inputs = [*zip(texts, [None] * len(texts), strict=True), *zip(texts, texts[-40:], strict=False)]
    encoded = encode(case.model, [Sentence(text=text, text_pair=pair) for text, pair in inputs])
    for (text, pair), ours in zip(inputs, encoded, strict=True):
        assert ours.ids == case.ids(text, pair), (text, pair)
        assert sum(ours.row_sizes) == len(ours.ids) and len(ours.word_rows) == len(ours.words)


def test_a_huge_text_gets_them_too(case):
    text = "  " + " ".join(LINES) * 3 + " so" * 3000
    [ours] = encode(case.model, [Sentence(text=text)], long_inputs="truncate", max_length=500)
    assert ours.ids[:-1] == case.ids(text)[:499]


def test_words_get_the_pieces_of_their_text_after_a_space(case):
    # This form puts the space there itself.
    space = "" if "prepend" in case.name else " "
    lists = [tuple(text.split()) for text in (*LINES[:30], *random_texts(parts=(*PARTS, "[e1]")))]
    for words, ours in zip(
        lists, encode(case.model, [Sentence(words=w) for w in lists]), strict=True
    ):
        assert ours.ids == case.ids(space + " ".join(words)), words
        assert ours.words == words


def test_white_space_belongs_to_the_word_after_it(case):
    [ours] = encode(case.model, [Sentence(text="a  the     so 7\nthe")])
    ids, decode = iter(ours.ids), case.model.tokenizer.backend.decode
    spelled = [decode([next(ids) for _ in range(size)]).lstrip() for size in ours.row_sizes]
    assert [spelled[row] for row in ours.word_rows] == ["a", "the", "so", "7", "the"]


def test_ready_made_pieces_make_the_words_that_their_text_makes(case):
    tokenizer = case.model.tokenizer
    # WordPiece keeps no trace of the spaces around punctuation.
    texts = random_texts() if tokenizer.space_mark else ["the unflappable cat"]
    expected = encode(case.model, [Sentence(text=text) for text in texts])
    for skipped in (0, 1):
        given = [Sentence(tokens=tuple(tokenizer.pieces(one.ids[skipped:]))) for one in expected]
        for ours, one in zip(encode(case.model, given), expected, strict=True):
            assert (ours.ids, ours.row_sizes) == (one.ids, one.row_sizes), one.sentence.text


def test_text_that_spells_a_special_token_is_ordinary_text(case):
    tokenizer = case.model.tokenizer
    assert END in tokenizer.reserved or not case.model.config.causal or "llama" in case.name
    for name in tokenizer.reserved:
        [ours] = encode(case.model, [Sentence(text=f"a {name} b{name}")])
        words = [rows(case.model, ours)[row] for row in ours.word_rows]
        assert len(words[1]) > 1 and "ordinary text" in ours.sentence.notes[0]
        is_unknown = tokenizer.backend.token_to_id(name) == tokenizer.unknown_id
        assert is_unknown or name not in words[1] + words[2]


def test_without_the_opening_token(case):
    model, text = case.model, "The cat sat."
    if not model.config.causal:
        with pytest.raises(BertAttnError, match="is for decoders"):
            encode(model, [], opening_token=False)
        return
    pieces = tuple(model.tokenizer.pieces(case.ids(text)))
    given = [Sentence(text=text), Sentence(text=f"{text}\n"), Sentence(tokens=pieces[1:])]
    for sentence, ours in zip(given, encode(model, given, opening_token=False), strict=True):
        assert ours.ids == case.ids(sentence.text or text)[1:] and ours.word_rows == [0, 1, 2]
    with pytest.raises(BertAttnError, match="start with the opening token"):
        encode(model, [Sentence(tokens=pieces)], opening_token=False)
    [ours] = encode(model, [Sentence(tokens=pieces)], opening_token=False, malformed="skip")
    assert isinstance(ours, Skipped)


def test_an_ordinary_piece_never_opens(tmp_path):
    files = {"tokenizer.json": vocabularies.byte_level("gpt2").to_str()}
    with pytest.raises(BertAttnError, match="names no token to open"):
        write(tmp_path, "llama", files, bos_token_id=1, eos_token_id=2)


@pytest.mark.slow
def test_saving_a_decoders_tokenizer_again_keeps_its_hash_and_another_opener_does_not(tmp_path):
    from transformers import AutoTokenizer

    tokenizer, expected = AutoTokenizer.from_pretrained(REAL[3]), without_weights(REAL[3]).tokenizer
    tokenizer.save_pretrained(tmp_path)
    assert write(tmp_path, "gpt2", {}).tokenizer.fingerprint == expected.fingerprint
    (own := vocabularies.byte_level("qwen")).save(str(tmp_path / "tokenizer.json"))
    first, second = (
        write(tmp_path, "qwen2", {"tokenizer_config.json": QWEN}, bos_token_id=at).tokenizer
        for at in map(own.token_to_id, (END, "<|im_start|>"))
    )
    assert first.fingerprint != second.fingerprint


def assert_inner_ids(model, own, texts):
    opening, _, closing = model.tokenizer.special_tokens
    for text, ours in zip(texts, encode(model, [Sentence(text=t) for t in texts]), strict=True):
        assert ours.ids == [*opening, *own(text), *closing], text


@pytest.mark.parametrize(
    ("family", "file", "settings", "frame"),
    [
        ("llama", "tokenizer.model", {}, "<s>"),
        ("llama", "tokenizer.model", LLAMA | {"legacy": True, "add_bos_token": False}, "<s>"),
        ("deberta-v2", "spm.model", {"vocab_type": "spm"}, "[CLS] [SEP] [SEP]"),
        ("albert", "spiece.model", {}, "[CLS] [SEP] [SEP]"),
    ],
)
def test_a_sentencepiece_file_gives_sentencepieces_ids(tmp_path, family, file, settings, frame):
    import sentencepiece

    content = vocabularies.sentencepiece_model(family)
    model = write(tmp_path, family, {file: content, "tokenizer_config.json": settings})
    assert model.tokenizer.pieces([*sum(model.tokenizer.special_tokens, ())]) == frame.split()
    own = sentencepiece.SentencePieceProcessor(model_proto=content).encode
    if family == "albert":
        # It was trained on text in lower case and without accents.
        texts = [*filter(str.isascii, LINES), *random_texts(parts=PARTS[:7])]
        assert_inner_ids(model, lambda text: own(text.lower()), texts)
    else:
        assert_inner_ids(model, own, [*LINES, *AWKWARD, *random_texts()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "unigram", "vocab_size": 600}, "cuts text otherwise"),
        ({"normalization_rule_name": "nmt_nfkc_cf"}, "cuts text otherwise"),
        (None, "is no SentencePiece model"),
    ],
)
def test_a_tokenizer_model_that_is_not_like_llamas_is_refused(tmp_path, options, message):
    content = vocabularies.sentencepiece_model("llama", **options) if options else "IQ== 0\n"
    with pytest.raises(BertAttnError, match=message):
        write(tmp_path, "llama", {"tokenizer.model": content})


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "qwen2", "qwen3", "gpt_neox", "llama"])
def test_a_vocabulary_with_merges(tmp_path, family):
    own = vocabularies.byte_level("qwen" if "qwen" in family else "gpt2")
    settings, pieces = {}, own.get_vocab(with_added_tokens="qwen" not in family)
    if "qwen" in family:
        added = own.get_added_tokens_decoder().items()
        listed = {at: {"content": one.content, "special": True} for at, one in added}
        settings = QWEN | {"eos_token": END, "added_tokens_decoder": listed}
    elif family == "gpt_neox":
        own.normalizer = tokenizers.normalizers.NFC()
    elif family == "llama":
        settings = {"tokenizer_class": "GPT2Tokenizer"}
    merges = "".join(f"{a} {b}\n" for a, b in json.loads(own.to_str())["model"]["merges"])
    files = {"vocab.json": pieces, "merges.txt": f"#version: 0.2\n{merges}"}
    model = write(tmp_path, family, files | {"tokenizer_config.json": settings})
    assert model.tokenizer.special_tokens == ((own.token_to_id(END),), (), ())
    assert_inner_ids(model, lambda text: own.encode(text).ids, [*AWKWARD, *random_texts()])


@pytest.mark.slow
@pytest.mark.parametrize(("family", "frame"), [("electra", [2, 3, 3]), ("mpnet", [0, 2, 2, 2])])
def test_a_list_of_word_pieces(tmp_path, family, frame):
    own = word_piece()
    first = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"] * (family == "mpnet")
    pieces = [*first, *map(own.id_to_token, range(own.get_vocab_size()))]
    model = write(tmp_path, family, {"vocab.txt": "\n".join(pieces) + "\n"})
    assert [*sum(model.tokenizer.special_tokens, ())] == frame

    def ids(text):
        return [one + len(first) for one in own.encode(text, add_special_tokens=False).ids]

    assert_inner_ids(model, ids, ["Rose saw a rose.", "café [e1] 東京 unheard"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "files"),
    [
        (REAL[1], ["vocab.txt"]),
        (REAL[2], ["spiece.model"]),
        (REAL[3], ["vocab.json", "merges.txt"]),
    ],
)
def test_published_vocabularies_give_the_ids_of_their_tokenizer_json(tmp_path, name, files):
    repository = Repository(name)
    for file in ("config.json", "tokenizer_config.json", *files):
        (tmp_path / file).write_bytes(repository.find(file).read_bytes())
    sentences = [Sentence(text=text) for text in (*LINES, *AWKWARD, *random_texts())]
    ours, expected = (encode(without_weights(one), sentences) for one in (tmp_path, name))
    for one, other in zip(ours, expected, strict=True):
        assert one.ids == other.ids, one.sentence.text


@pytest.mark.parametrize("pair", ["c d", " c d"])
def test_a_space_keeps_a_decoders_segments_apart(pair, architecture):
    model = architecture("gpt2")
    [encoded] = Aligner(model, RunSettings()).encode([Sentence(text="a b", text_pair=pair)])
    assert model.tokenizer.pieces(encoded.ids) == ["<s>", "a", "Ġb", "Ġc", "Ġd"]
