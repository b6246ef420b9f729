"""What a user's own analysis is given: one padded input, with all its layers.

A run that is resumed knows a user's function by a hash of its program, which includes these
methods. A change to their arithmetic makes such runs start anew.
"""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Activations:
    """One sequence, padded. `attention` and `gradients` are zero in padded rows and columns.

    At word level a sequence has one *row* for each word and one for each special token. Arrays
    by row are padded to the same length as arrays by piece.
    """

    ids: Int[Array, " piece"]
    length: Int[Array, ""]
    # The row that each piece belongs to; -1 for padding.
    row_of_piece: Int[Array, " piece"]
    is_special: Bool[Array, " piece"]
    attention: Float[Array, "layer head piece piece"]
    # From the embedding output, 0, to the last layer's. Zero for padding.
    hidden: Float[Array, "hidden_layer piece dim"]
    # ‖W_O^h v_j^h‖ of each attended piece j, if asked for.
    value_norms: Float[Array, "layer head piece"] | None = None
    # Never set. Functions written for earlier releases may name it.
    gradients: Float[Array, "layer head piece piece"] | None = None

    @property
    def mask(self) -> Bool[Array, " piece"]:
        """True for real pieces, special ones included."""
        return jnp.arange(self.ids.shape[0]) < self.length

    @property
    def membership(self) -> Bool[Array, "row piece"]:
        return jnp.arange(self.ids.shape[0])[:, None] == self.row_of_piece[None, :]

    @property
    def is_word(self) -> Bool[Array, " row"]:
        """True for the rows of words; false for special tokens and padding."""
        return (self.membership & ~self.is_special[None, :]).any(axis=1)

    def word_attention(self, pooling: str = "mean") -> Float[Array, "layer head row row"]:
        """Sums over the attended word's pieces; the attending word is their mean or the first."""
        member = self.membership
        source = member & (jnp.cumsum(member, axis=1) == 1) if pooling == "first" else member
        to_words = jnp.einsum("lhij,cj->lhic", self.attention, member.astype(jnp.float32))
        return jnp.einsum("ri,lhic->lhrc", _row_means(source), to_words)

    def word_hidden(self) -> Float[Array, "hidden_layer row dim"]:
        """The mean of each word's pieces."""
        return jnp.einsum("ri,lid->lrd", _row_means(self.membership), self.hidden)

    def norm_weighted(self) -> "Activations":
        """With a[i,j]·‖W_O v_j‖, each row renormalised, as its attention (Kobayashi et al.)."""
        if self.value_norms is None:
            raise ValueError("norm weighting needs Needs(value_norms=True)")
        weighted = self.attention * self.value_norms[:, :, None, :]
        total = weighted.sum(axis=-1, keepdims=True)
        return dataclasses.replace(self, attention=weighted / jnp.where(total > 0, total, 1))


def _row_means(member: Bool[Array, "row piece"]) -> Float[Array, "row piece"]:
    weights = member.astype(jnp.float32)
    return weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1)
