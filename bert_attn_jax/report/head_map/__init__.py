"""The layer × head grid of a report, with a profile and example sentences for each head."""
