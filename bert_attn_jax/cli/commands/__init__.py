"""What each command says of itself, and prints. None imports its pipeline, so --help is instant."""

from bert_attn_jax.cli.command import COMMANDS
from bert_attn_jax.cli.commands import attention, experiments, geometry, outputs, probes

__all__ = ["COMMANDS", "attention", "experiments", "geometry", "outputs", "probes"]
