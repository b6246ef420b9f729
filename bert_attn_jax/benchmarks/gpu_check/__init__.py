"""Parity, speed and a profile on a borrowed GPU, with no network and within a time limit."""
