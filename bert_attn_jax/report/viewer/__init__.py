"""One input's attention, as an interactive page and as a figure of one head."""
