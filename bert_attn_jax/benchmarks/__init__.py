"""Throughput, measured beside the peers in one run."""
