"""The file formats of clarkkev/attention-analysis and john-hewitt/structural-probes."""
