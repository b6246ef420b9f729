"""Tests of heads: whether the model needs them, what training did to them, and what moves them."""
