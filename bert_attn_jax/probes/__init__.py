"""Classifiers and projections trained on a frozen model's attention and hidden states."""
