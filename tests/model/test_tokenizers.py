"""Which pieces a model's files stand for."""

import hashlib
import importlib.metadata
import importlib.util
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
from tokenizers import AddedToken, normalizers, pre_tokenizers

import bert_attn_jax
from bert_attn_jax import BertAttnError, load_model
from bert_attn_jax.corpora.sentence import Sentence
from bert_attn_jax.model.repository import Repository
from bert_attn_jax.model.tokenization.alignment import Aligner
from bert_attn_jax.probes.saved import SavedProbe
from bert_attn_jax.settings.common import TokenSettings
from tests.model.families import EACH_MINIATURE, MINIATURES, REAL
from tests.model.tiny import ROSE, VOCABULARY, pieces_of, word_piece, write_model

AWKWARD = [
    "Zoë's cafe\u0301 « ÉTÉ » İstanbul ß ǅ \ufb01ne ½ ２０２０ x² ™ … — 10\xa0000\u202f€ !",
    "我们今天去公园散步。 コンピューター ｶﾞｲﾄﾞ 한국어 \u1112\u1161\u11ab วันนี้อากาศดีมาก",
    "العربية עִבְרִית हिन्दी Ελλάς ΟΔΟΣ Привет می\u200cخواهم \u200fa",
    "👩\u200d👩\u200d👧 🇳🇴 1\ufe0f\u20e3 co\xadoperate a\x00b\x7fc a\ufffdb a\x85b a\x0cb",
    "  two  spaces\tand\ta tab,\r\na line\u2028and\u3000more \xa0 ",
    "https://example.org/a_b?c=1&d=~2 #tag @you C++ don't 's ''quoted'' ##ing " + "0" * 150,
]
# As release 0.1.0 wrote them into stores, probes and unfinished runs.
RELEASED_HASHES = {
    "google-bert/bert-base-uncased": "9114256b104cca80",
    "google-bert/bert-base-cased": "459ca653b7e142c7",
    "google-bert/bert-base-multilingual-cased": "4d247d64c64007b0",
    "FacebookAI/roberta-base": "20306cc7e6234a06",
    "FacebookAI/xlm-roberta-base": "b35c4fa734db54e8",
    "distilbert/distilbert-base-uncased": "9114256b104cca80",
    "sentence-transformers/all-MiniLM-L6-v2": "e942e75e79a0d07b",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "58f97c4b6a123451",
}
MARKED = "[e1] Rose [/e1] saw a rose ."


@pytest.fixture(scope="module")
def sentences():
    lines = (Path(bert_attn_jax.__file__).parent / "sample/sample.conllu").read_text("utf-8")
    blocks = ([row.split("\t") for row in block.splitlines()] for block in lines.split("\n\n"))
    words = [tuple(row[1] for row in rows if row[0].isdigit()) for rows in blocks]
    texts = [" ".join(one) for one in words if one] + AWKWARD
    assert len(texts) > 50
    return [
        *(Sentence(text=text) for text in texts),
        *(Sentence(text=a, text_pair=b) for a, b in zip(texts[-12:], texts, strict=False)),
        *(Sentence(words=one) for one in words if one),
    ]


def assert_own_ids(model, own, sentences):
    own.no_padding()
    own.no_truncation()
    encoded = Aligner(model, TokenSettings()).encode(sentences)
    for sentence, ours in zip(sentences, encoded, strict=True):
        text = sentence.text or " " + " ".join(sentence.words)
        assert ours.ids == own.encode(text, sentence.text_pair).ids, text


def from_file(name):
    return tokenizers.Tokenizer.from_file(str(Repository(str(name)).find("tokenizer.json")))


@pytest.mark.parametrize("family", EACH_MINIATURE)
def test_real_text_gets_the_tokenizers_own_ids_and_the_released_hash(miniature, sentences, family):
    model = miniature(family)
    assert_own_ids(model, from_file(model.name), sentences)
    assert model.identity()["tokenizer_sha256"][:16] == RELEASED_HASHES[MINIATURES[family][0]]


def test_a_bare_vocabulary_gets_the_ids_of_its_twins_file(small_model, miniature, sentences):
    twin = miniature("distilbert")
    assert_own_ids(small_model, from_file(twin.name), sentences)
    assert small_model.tokenizer.fingerprint == twin.tokenizer.fingerprint


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in REAL if name not in dict(MINIATURES.values())])
def test_the_other_published_tokenizers(tmp_path, sentences, name):
    repository = Repository(name)
    config = repository.read_json("config.json")
    write_model(tmp_path, {}, config["model_type"], config["vocab_size"])
    for file in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        if path := repository.find(file):
            shutil.copy(path, tmp_path)
    model = load_model(tmp_path)
    assert_own_ids(model, from_file(name), sentences)
    assert model.tokenizer.fingerprint[:16] == RELEASED_HASHES[name]


def rebuilt_hash(folder):
    """What release 0.1.0 took for the tokenizer's hash."""
    from transformers import AutoTokenizer

    rebuilt = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    return hashlib.sha256(rebuilt.to_str().encode()).hexdigest()


BERT = normalizers.BertNormalizer


@pytest.mark.parametrize(
    ("normalizer", "kind", "settings", "expected"),
    [
        (normalizers.NFKC(), "roberta", {"tokenizer_class": "RobertaTokenizer"}, "Rose café 東京"),
        (normalizers.NFKC(), "bert", {}, "Rose café 東京"),
        (BERT(strip_accents=False), "bert", {}, "rose café 東 京"),
        (BERT(handle_chinese_chars=False), "bert", {}, "rose cafe 東京"),
        (BERT(lowercase=False), "bert", {"do_lower_case": True}, "Rose café 東 京"),
    ],
)
def test_tokenizer_json_is_the_truth(tmp_path, sentences, normalizer, kind, settings, expected):
    own = word_piece(normalizer)
    files = {"tokenizer.json": own, "tokenizer_config.json": settings}
    model = load_model(write_model(tmp_path, files, kind))
    assert pieces_of(model, "Rose café 東京") == expected
    assert pieces_of(model, "a [MASK]", keep_mask=True) == "a [MASK]"
    assert_own_ids(model, own, sentences)
    assert model.tokenizer.fingerprint != rebuilt_hash(tmp_path)


def test_a_file_that_differs_only_in_form_keeps_the_released_hash(tmp_path):
    own = word_piece()
    own.enable_padding(length=20)
    files = {"tokenizer.json": own, "tokenizer_config.json": {"do_lower_case": False}}
    model = load_model(write_model(tmp_path, files))
    assert pieces_of(model, ROSE) == ROSE
    assert model.tokenizer.fingerprint == rebuilt_hash(tmp_path)


def test_files_that_disagree_about_case_get_a_warning_each_time(tmp_path, caplog):
    files = {
        "tokenizer.json": word_piece(BERT()),
        "tokenizer_config.json": {"do_lower_case": False},
    }
    write_model(tmp_path, files)
    for _ in range(2):
        caplog.clear()
        assert pieces_of(tmp_path, "Rose") == "rose"
        assert "tokenizer.json has lowercase=True, which is followed" in caplog.text
        assert "its vocabulary has capitals" in caplog.text


def test_what_a_file_leaves_out_comes_from_the_others(tmp_path):
    own = word_piece()
    own.post_processor = None
    files = {"tokenizer.json": own, "added_tokens.json": {"roses": own.get_vocab_size()}}
    model = load_model(write_model(tmp_path, files))
    assert model.tokenizer.backend.encode("a roses").tokens == ["[CLS]", "a", "roses", "[SEP]"]


@pytest.mark.parametrize("text", ["{}", '{"model": {"type": "Other"}}'])
def test_a_damaged_file_is_not_passed_over(tmp_path, text):
    write_model(tmp_path, {"tokenizer.json": text, "vocab.txt": VOCABULARY})
    with pytest.raises(BertAttnError, match=r"can't read the tokenizer\.json"):
        load_model(tmp_path)


@pytest.mark.parametrize("settings", [{}, {"tokenizer_class": "RobertaTokenizerFast"}])
def test_a_roberta_with_berts_vocabulary(tmp_path, settings):
    files = {"vocab.txt": VOCABULARY, "tokenizer_config.json": settings}
    assert pieces_of(write_model(tmp_path, files, "roberta"), ROSE) == ROSE


def test_a_vocabulary_without_its_special_tokens_is_refused(tmp_path):
    write_model(tmp_path, {"vocab.txt": "<s>\n</s>\n<unk>\nrose\n"}, "roberta")
    with pytest.raises(BertAttnError, match=r"vocab\.txt lacks \[UNK\]"):
        load_model(tmp_path)


@pytest.mark.parametrize("whole", [True, False])
def test_markers_stay_whole(tmp_path, whole):
    own, markers = word_piece(), ["[e1]", "[/e1]"]
    own.add_special_tokens(markers)
    files = {"tokenizer.json": own} if whole else {"vocab.txt": VOCABULARY}
    files["tokenizer_config.json"] = {"do_lower_case": False, "additional_special_tokens": markers}
    model = load_model(write_model(tmp_path, files))
    assert pieces_of(model, MARKED) == pieces_of(model, MARKED, keep_mask=True) == MARKED
    assert pieces_of(model, "[e1]Rose[/e1] [SEP]") == "[e1] Rose [/e1] [ [UNK] ]"
    copy = pickle.loads(pickle.dumps(model.tokenizer))
    assert copy.backend.encode(MARKED).ids == own.encode(MARKED).ids
    assert copy.fingerprint == model.tokenizer.fingerprint != rebuilt_hash(tmp_path)


def test_the_first_releases_probe_of_a_model_with_markers_is_accepted(tmp_path, caplog):
    own = word_piece()
    own.add_special_tokens(["[e1]"])
    files = {"tokenizer.json": own, "tokenizer_config.json": {"do_lower_case": False}}
    model = load_model(write_model(tmp_path, files))
    identity = model.identity() | {"tokenizer_sha256": rebuilt_hash(tmp_path)}
    SavedProbe("distance", {}, model.name, identity).require(model=model)
    assert "cut this model's markers" in caplog.text


@pytest.mark.parametrize("where", ["vocabulary", "template"])
def test_an_id_without_an_embedding_is_refused(tmp_path, where):
    definition = json.loads(word_piece().to_str())
    if where == "vocabulary":
        definition["model"]["vocab"]["rose"] = 45
    else:
        definition["post_processor"]["cls"][1] = 101
    with pytest.raises(BertAttnError, match="don't belong together"):
        load_model(write_model(tmp_path, {"tokenizer.json": definition}))


def byte_level(**options):
    """Every byte is a piece, so any space that is gained or lost shows."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġa"]
    own = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, [("Ġ", "a")])
    )
    own.pre_tokenizer = pre_tokenizers.ByteLevel(**options)
    own.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return own


@pytest.mark.parametrize("add_prefix_space", [True, False])
def test_pieces_that_depend_on_what_comes_before(tmp_path, sentences, add_prefix_space):
    own = byte_level(add_prefix_space=add_prefix_space)
    own.add_special_tokens([AddedToken("<e>", rstrip=True), "</e>"])
    model = load_model(write_model(tmp_path, {"tokenizer.json": own}, "roberta", 270))
    marked = [Sentence(text="a <e> a cat </e> a"), Sentence(words=("<e>", "a", "</e>"))]
    assert_own_ids(model, own, sentences + marked)
    [encoded] = Aligner(model, TokenSettings()).encode([Sentence(text="a\tbc <e> d")])
    assert encoded.row_sizes == [1, 1, 3, 2, 1 + add_prefix_space, 1]


def test_a_tokenizer_whose_words_differ_alone_is_refused(tmp_path):
    own = byte_level(add_prefix_space=False)
    own.normalizer = normalizers.Replace("\u0301 ", "")
    with pytest.raises(BertAttnError, match="joins words across spaces"):
        load_model(write_model(tmp_path, {"tokenizer.json": own}, "roberta", 270))


def test_what_the_release_cached_is_not_reused(tmp_path, monkeypatch):
    folder = write_model(tmp_path / "model", {"tokenizer.json": word_piece(normalizers.NFKC())})
    key = f"1 {importlib.metadata.version('transformers')} {tokenizers.__version__}".encode()
    for name in ("config.json", "tokenizer.json"):
        key += name.encode() + (folder / name).read_bytes()
    special = {role: f"[{role.upper()}]" for role in ("unk", "mask", "pad")}
    (tmp_path / "tokenizers").mkdir(mode=0o700)
    (tmp_path / "tokenizers" / f"{hashlib.sha256(key).hexdigest()}.json").write_text(
        json.dumps({"definition": word_piece(BERT()).to_str(), "special": special})
    )
    monkeypatch.setenv("BERT_ATTN_CACHE", str(tmp_path))
    assert pieces_of(folder, ROSE) == ROSE


@pytest.mark.slow
def test_a_warm_start_does_not_import_transformers(tmp_path):
    load_model(write_model(tmp_path, {"tokenizer.json": word_piece()}))
    code = "import sys, bert_attn_jax as b; b.load_model(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert "tokenizers" in modules
    assert not {"transformers", "torch"} & set(modules)


def test_sentencepiece_is_named_when_it_is_missing(tmp_path, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda n, *a: None if n == "sentencepiece" else real(n, *a)
    )
    write_model(tmp_path, {"sentencepiece.bpe.model": "pieces"}, "xlm-roberta")
    with pytest.raises(BertAttnError, match="pip install sentencepiece"):
        load_model(tmp_path)


@pytest.mark.slow
def test_a_sentencepiece_model_gets_the_ids_of_its_tokenizer_json(tmp_path, sentences):
    pytest.importorskip("sentencepiece")
    name = "FacebookAI/xlm-roberta-base"
    write_model(tmp_path, {}, "xlm-roberta", 250_002)
    shutil.copy(Repository(name).find("sentencepiece.bpe.model"), tmp_path)
    assert_own_ids(load_model(tmp_path), from_file(name), sentences)


def japanese(folder, **settings):
    settings["tokenizer_class"] = "BertJapaneseTokenizer"
    return write_model(folder, {"vocab.txt": VOCABULARY, "tokenizer_config.json": settings})


@pytest.mark.parametrize("subwords", ["wordpiece", "character"])
@pytest.mark.parametrize("cuts_words", [True, False])
def test_a_japanese_class_that_needs_no_dictionary(tmp_path, subwords, cuts_words):
    from transformers import BertJapaneseTokenizer

    japanese(tmp_path, subword_tokenizer_type=subwords, do_word_tokenize=cuts_words)
    text = "Rose 東京 京京 rose. ｒose"
    theirs = BertJapaneseTokenizer.from_pretrained(tmp_path)
    words = [text] if cuts_words else text.split()
    assert pieces_of(tmp_path, text).split() == [p for word in words for p in theirs.tokenize(word)]


def test_a_japanese_class_that_needs_a_dictionary(tmp_path):
    with pytest.raises(BertAttnError, match=r'words with mecab.*"do_word_tokenize": false'):
        load_model(japanese(tmp_path, word_tokenizer_type="mecab"))
    japanese(tmp_path, word_tokenizer_type="mecab", do_word_tokenize=False)
    assert pieces_of(tmp_path, "東京 京京") == "東京 京 ##京"


@pytest.mark.parametrize("kind", ["KoBertTokenizer", "PhobertTokenizer"])
def test_a_class_in_python_is_refused_unless_there_is_a_tokenizer_json(tmp_path, kind):
    files = {"vocab.txt": VOCABULARY, "tokenizer_config.json": {"tokenizer_class": kind}}
    with pytest.raises(BertAttnError, match=f'its {kind} is Python code.* "tokens"'):
        load_model(write_model(tmp_path, files))
    assert pieces_of(write_model(tmp_path, {"tokenizer.json": word_piece()}), ROSE) == ROSE
