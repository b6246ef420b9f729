"""Tree embeddings, word senses and the context atlas."""
