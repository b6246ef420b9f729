"""Sections and figures for the attention analyses."""
