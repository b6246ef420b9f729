"""A command's run: its output folder, provenance, chunks, passes, locks and cached features."""
