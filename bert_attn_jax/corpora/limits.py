"""Sizes past which a file is taken to be broken. Each lies far above real use."""

# Of a line, a JSON record, a CSV row, a CoNLL sentence, or the text between two XML tags.
MAX_CHARACTERS = 16_000_000
MAX_WORDS = 100_000
# Of JSON values and XML elements.
MAX_NESTING = 100
