"""Result JSON → figures and HTML: the only place that plots."""
