"""Batching, device placement, the compiled step, chunks and resuming."""
