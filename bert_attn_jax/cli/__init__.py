"""The command line: the only place that knows flags or prints."""
