"""A tokenizer from a bare vocabulary, for a model that has no tokenizer.json."""

import importlib.util
import os
from collections.abc import Collection
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from bert_attn_jax.errors import BertAttnError
from bert_attn_jax.model.repository import Repository, first_line
from bert_attn_jax.model.tokenization.tokenizer import TRIAL_TEXTS

Special = dict[str, str | None]

ROLES = ("unk", "mask", "pad", "cls", "sep", "bos", "eos")
WORDPIECE = ("vocab.txt",)
MERGES = ("vocab.json", "merges.txt")
SENTENCEPIECE = ("sentencepiece.bpe.model",)
LLAMA_PIECES = ("tokenizer.model",)
_CLASS_THAT_READS = {
    WORDPIECE: "BertTokenizer",
    MERGES: "RobertaTokenizer",
    SENTENCEPIECE: "XLMRobertaTokenizer",
}
_JAPANESE = "BertJapaneseTokenizer"


def from_vocabulary(repository: Repository, files: tuple[str, ...]) -> tuple[str, Special]:
    """Its definition, and its special tokens by role."""
    settings = repository.read_json("tokenizer_config.json")
    named = settings.get("tokenizer_class") or repository.read_json("config.json").get(
        "tokenizer_class"
    )
    options = {}
    if files == WORDPIECE and "do_lower_case" not in settings:
        # Left to itself, transformers would lower-case the input of a cased BERT.
        pieces = (repository.folder / "vocab.txt").read_text("utf-8", "replace").split()
        options["do_lower_case"] = named != _JAPANESE and not has_capitals(pieces)
    if named == _JAPANESE and files == WORDPIECE:
        built = with_transformers(repository, "BertTokenizer", options)
        _make_japanese(built.backend_tokenizer, settings, repository.name)
    else:
        _require_readable(repository, files, named)
        if files == LLAMA_PIECES:
            built = _as_llamas(repository)
        else:
            built = _by_its_class(repository, files, options)

    backend = built.backend_tokenizer
    special = {role: getattr(built, f"{role}_token") for role in ROLES}
    # Qwen's special tokens lie outside its vocabulary.
    listed = listed_tokens(repository, settings) if files == MERGES else ()
    for role in (role for role in ("unk", "cls", "sep") if special[role] not in listed):
        if special[role] and backend.model.token_to_id(special[role]) is None:
            raise BertAttnError(
                f"{repository.name}: {files[0]} lacks {special[role]}, the {role}_token of a"
                f" {type(built).__name__}. Add the model's own tokenizer.json"
            )
    return backend.to_str(), special


def with_transformers(repository: Repository, kind: str, options: dict[str, Any]) -> Any:
    try:
        return getattr(_transformers(), kind).from_pretrained(
            repository.folder, local_files_only=True, trust_remote_code=False, **options
        )
    except Exception as error:
        raise BertAttnError(
            f"can't build the tokenizer of {repository.name}: {first_line(error)}"
        ) from error


def listed_tokens(repository: Repository, settings: dict[str, Any]) -> set[str]:
    """The added tokens that the settings name. A class's own defaults are not among them."""
    listed = set(repository.read_json("added_tokens.json"))
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        tokens = settings.get(key) or ()
        for token in tokens.values() if isinstance(tokens, dict) else tokens:
            listed.add(token["content"] if isinstance(token, dict) else token)
    return listed


def has_capitals(pieces: Collection[str]) -> bool:
    plain = [piece for piece in pieces if not piece.startswith(("[", "<"))]
    return sum(piece != piece.lower() for piece in plain) > 0.001 * len(plain)


def _transformers() -> Any:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    import transformers

    return transformers


def _by_its_class(repository: Repository, files: tuple[str, ...], options: dict[str, Any]) -> Any:
    """A class that reads other files than these would make do with an empty vocabulary."""
    built = with_transformers(repository, "AutoTokenizer", options)
    if set(files) <= set(built.vocab_files_names.values()):
        return built
    if files not in _CLASS_THAT_READS:
        raise BertAttnError(
            f"{repository.name} does not say how {files[0]} is read. Name its tokenizer_class in"
            " tokenizer_config.json, or add the model's own tokenizer.json"
        )
    return with_transformers(repository, _CLASS_THAT_READS[files], options)


def _as_llamas(repository: Repository) -> Any:
    """The class takes only the pieces from the file, so the file's own reader has to agree."""
    import sentencepiece

    (file,) = LLAMA_PIECES
    remedy = "Add the model's own tokenizer.json"
    try:
        own = sentencepiece.SentencePieceProcessor(str(repository.folder / file))
    except (OSError, RuntimeError):
        problem = f"{repository.name}: {file} is no SentencePiece model"
        raise BertAttnError(f"{problem}. {remedy}") from None
    built = with_transformers(repository, "LlamaTokenizer", {})
    backend = built.backend_tokenizer
    # SentencePiece puts its space even before a space. Of added tokens, only the class knows.
    if own.encode("a", out_type=str)[0].startswith("▁") and len(built) == own.vocab_size():
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer, backend.pre_tokenizer = normalizers.Sequence(steps), None
    ids = range(0, own.vocab_size(), 1 + own.vocab_size() // 2000)
    pieces = (own.id_to_piece(one).strip("▁") for one in ids)
    ordinary = " ".join(piece for piece in pieces if piece.isalnum())
    for text in (*TRIAL_TEXTS, "a  a\ta\n a ", ordinary):
        if backend.encode(text, add_special_tokens=False).ids != own.encode(text):
            raise BertAttnError(
                f"{repository.name}: {file} cuts text otherwise than Llama's tokenizer would, as"
                f" in {text[:80]!r}. {remedy}"
            )
    return built


def _require_readable(repository: Repository, files: tuple[str, ...], named: Any) -> None:
    if files[0].endswith(".model") and not importlib.util.find_spec("sentencepiece"):
        raise BertAttnError(
            f"{repository.name} has no tokenizer.json, and its {files[0]} takes SentencePiece to"
            " read: pip install sentencepiece protobuf"
        )
    if not named:
        return
    transformers = _transformers()
    kinds = (getattr(transformers, name, None) for name in (named, named.removesuffix("Fast")))
    if any(isinstance(k, type) and issubclass(k, transformers.TokenizersBackend) for k in kinds):
        return
    remedy = "Add a tokenizer.json that gives the same ids"
    if files == WORDPIECE and b"[CLS]" in (repository.folder / "vocab.txt").read_bytes():
        remedy = (
            'Tokenize with it yourself, and give each input\'s pieces as "tokens" in JSON Lines, to'
            ' a copy of the model with "tokenizer_class": "BertTokenizer" in tokenizer_config.json'
        )
    raise BertAttnError(
        f"{repository.name} has no tokenizer.json, and its {named} is Python code, which is not"
        f" run here. {remedy}"
    )


def _make_japanese(backend: tokenizers.Tokenizer, settings: dict[str, Any], model: str) -> None:
    """Turns BERT's tokenizer into a BertJapaneseTokenizer, if that needs no dictionary."""
    cutter = settings.get("word_tokenizer_type", "basic")
    subwords = settings.get("subword_tokenizer_type", "wordpiece")
    if subwords not in ("wordpiece", "character") or not settings.get("do_subword_tokenize", True):
        raise BertAttnError(
            f"{model} has no tokenizer.json, and its {_JAPANESE} makes pieces with Python code,"
            " which is not run here. Add a tokenizer.json that gives the same ids"
        )
    cutting: list[pre_tokenizers.PreTokenizer]
    if not settings.get("do_word_tokenize", True):
        normalizing, cutting = [], [pre_tokenizers.WhitespaceSplit()]
    elif cutter == "basic":
        lower = settings.get("do_lower_case", False)
        basic = normalizers.BertNormalizer(handle_chinese_chars=False, lowercase=lower)
        normalizing, cutting = [normalizers.NFC(), basic], [pre_tokenizers.BertPreTokenizer()]
    else:
        raise BertAttnError(
            f"{model} cuts text into words with {cutter}, which is not run here. Cut your text with"
            " its tokenizer's word_tokenizer.tokenize(text), and give the words to a copy of the"
            ' model with "do_word_tokenize": false in tokenizer_config.json'
        )
    if subwords == "character":
        normalizing.append(normalizers.NFKC())
        cutting.append(pre_tokenizers.Split(tokenizers.Regex("."), "isolated"))
    backend.normalizer = normalizers.Sequence(normalizing)
    backend.pre_tokenizer = pre_tokenizers.Sequence(cutting)
