"""Text to pieces, and pieces to the rows of words."""
