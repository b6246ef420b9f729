"""Extracted arrays on disk."""
