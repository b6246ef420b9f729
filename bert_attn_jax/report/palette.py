"""Colours that readers with any common colour blindness can tell apart."""

INK = "#1b1f24"
MUTED = "#57606a"
GREY = "#a8b0b9"
FAINT = "#e4e8ec"

# Okabe and Ito's set, without its yellow, which fades on white.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
VERMILION = "#d55e00"
SKY = "#56b4e9"
PINK = "#cc79a7"
SERIES = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY, INK)
# Series differ in shape too, so that they survive printing in grey.
MARKERS = ("o", "s", "^", "D", "v", "P", "X")

# Names of matplotlib's colour maps. The first two are monotonic in lightness.
ORDERED = "viridis"
AMOUNT = "Blues"
# With no blue, which in AMOUNT means "high".
DIVERGING = "PuOr_r"
# The colours and markers of two things that are compared.
PAIR = ((BLUE, "o"), (VERMILION, "s"))
