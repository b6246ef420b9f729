"""The context atlas as an interactive page."""
