"""Each command's settings, declared once for Python, the flags and the run's record."""
