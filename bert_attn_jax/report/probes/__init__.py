"""Sections and figures for the results of the probes."""
