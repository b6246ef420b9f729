"""Small tokenizers of the new families' kinds, trained on the bundled sample."""

import io
import json
import re

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from bert_attn_jax.sample import SAMPLE_PATH

LINES = re.findall("^# text = (.*)", SAMPLE_PATH.read_text("utf-8"), re.MULTILINE)
# So that there are pieces for runs of spaces, and for line breaks after punctuation.
_CORPUS = [*LINES, *["if  so:\n    go.\n\n  Then   stop.\n"] * 30]
_QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
END = "<|endoftext|>"
_SENTENCEPIECE = {
    "llama": {
        **{"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"},
        **{"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
        **{"split_digits": True, "vocab_size": 700},
    },
    "deberta-v2": {
        **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "vocab_size": 400},
        **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    },
    "albert": {
        **{"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "vocab_size": 400},
        **{"control_symbols": ["[CLS]", "[SEP]", "[MASK]"], "user_defined_symbols": [*'()".-']},
    },
}


def sentencepiece_model(family, **more):
    """With the options that the family's published file was made with."""
    import sentencepiece

    lines = [line.lower() for line in _CORPUS] if family == "albert" else _CORPUS
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=(written := io.BytesIO()),
        **{"num_threads": 1, "minloglevel": 2} | _SENTENCEPIECE[family] | more,
    )
    return written.getvalue()


def llama_style(form):
    """`form` is "prepend" as in Llama 2's own file, or else Metaspace's prepend_scheme."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁▁", "▁▁▁▁"]
    trainer = BpeTrainer(vocab_size=700, special_tokens=first, show_progress=False)
    trained.train_from_iterator(LINES, trainer)
    model = json.loads(trained.to_str())["model"]
    merges = [*map(tuple, model["merges"]), ("▁", "▁"), ("▁▁", "▁▁")]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, **options))
    if form == "prepend":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=form, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    tokenizer.add_special_tokens(first[:3])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
    )
    return tokenizer


def byte_level(style):
    """As Qwen's or as GPT-2's."""
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style != "qwen")]
    if style == "qwen":
        tokenizer.normalizer = normalizers.NFC()
        steps.insert(0, pre_tokenizers.Split(Regex(_QWEN_SPLIT), "isolated"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(steps),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.add_special_tokens([END, "<|im_start|>", "<|im_end|>"] if style == "qwen" else [END])
    return tokenizer
