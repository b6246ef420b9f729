"""Word senses: centroids, the semantic probe and the concatenation experiment.

A package named `senses` would hide the public function of that name.
"""
