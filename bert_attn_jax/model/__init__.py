"""The Flax encoder, Hugging Face weights, tokenizing and word alignment."""
