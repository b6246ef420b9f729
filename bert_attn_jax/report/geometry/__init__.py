"""Sections and figures for tree embeddings, word senses and the atlas."""
