"""Sections and figures for tree embeddings, senses and the atlas."""
