"""The sections of `ablate`, `compare` and `contrast`."""
