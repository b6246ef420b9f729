"""One reader a format, all giving the same Sentence type."""
