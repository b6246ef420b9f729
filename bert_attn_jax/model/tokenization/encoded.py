"""A sentence as the encoder takes it."""

from dataclasses import dataclass

from bert_attn_jax.corpora.sentence import Sentence


@dataclass(slots=True)
class Encoded:
    """Piece ids, and how they group into rows: one for each word and each special token.

    The rows are an opening token, the first segment's words, `separators` special tokens and
    the second segment's words if there is one, and a closing token.
    """

    sentence: Sentence
    ids: list[int]
    row_sizes: list[int]
    # Both segments' words. If the input was cut, only those that are here.
    words: tuple[str, ...]
    first_segment_words: int
    separators: int
    # Segment ids are 1 from this piece on.
    ones_from: int
    # The input's position in its corpus, counting skipped inputs too.
    index: int = 0
    # Where a part of a split input starts.
    first_word: int = 0
    # For gradients: the id to predict at each piece, or -1.
    targets: list[int] | None = None

    @property
    def word_rows(self) -> list[int]:
        second = 1 + self.first_segment_words + self.separators
        return [*range(1, 1 + self.first_segment_words), *range(second, len(self.row_sizes) - 1)]

    @property
    def special_rows(self) -> list[int]:
        middle = 1 + self.first_segment_words
        return [0, *range(middle, middle + self.separators), len(self.row_sizes) - 1]
