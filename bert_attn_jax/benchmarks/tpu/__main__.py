"""Prints each program's estimated cycles and memory. A program that a TPU would refuse fails."""

import sys
from concurrent.futures import ThreadPoolExecutor

from jax.experimental import topologies

from bert_attn_jax.benchmarks.dry_run import Cost, cost_of
from bert_attn_jax.benchmarks.tpu import programs
from bert_attn_jax.files import readable_size
from bert_attn_jax.model.config import EncoderConfig
from bert_attn_jax.processor import usable_cores


def _print(name: str, *cells: str) -> None:
    sys.stdout.write(f"{name:<34}" + "".join(f"{cell:>13}" for cell in cells) + "\n")
    sys.stdout.flush()


def main(*, tiny: bool) -> None:
    """A tiny model has the same programs, and compiles in a fraction of the time."""
    config = programs.bert(2, 2, 1024) if tiny else programs.bert(12, 12, 30522)
    chips = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    name = "a tiny BERT" if tiny else "BERT-base"
    _print(f"The TPU v5e compiler's estimates for {name}. Nothing is run.\n")
    small = programs.families()

    def of_family(config: EncoderConfig) -> list[Cost]:
        jobs = map(programs.jobs(config, 512).__getitem__, programs.FAMILY_JOBS)
        return [cost_of(job, config, chips[0], programs.MEMORY_BYTES) for job in jobs]

    with ThreadPoolExecutor(usable_cores()) as pool:
        jobs, trained = programs.jobs(config, 512 if tiny else 4096), programs.probes()
        costs = pool.map(
            lambda job: cost_of(job, config, chips[0], programs.MEMORY_BYTES), jobs.values()
        )
        steps = pool.map(lambda probe: programs.estimates(probe, chips), trained.values())

        _print("one batch", "precision", "pieces", "M cycles", "products", "ratio", "memory")
        for (name, job), cost in zip(jobs.items(), costs, strict=True):
            dense = programs.dense_cycles(job, config, chips[0], cost.pieces)
            figures = (f"{x:.2f}" for x in (cost.cycles / 1e6, dense / 1e6, cost.cycles / dense))
            _print(
                name, job.precision, f"{cost.pieces:,}", *figures, readable_size(cost.peak_bytes)
            )
            if cost.peak_bytes > programs.MEMORY_BYTES:
                sys.exit(f"{name} takes more memory than the engine allows a batch")

        _print(f"\n{'a small model':<34}", "M cycles", "memory")
        for family, costs_of_it in zip(small, pool.map(of_family, small.values()), strict=True):
            cycles = sum(cost.cycles for cost in costs_of_it)
            memory = readable_size(max(cost.peak_bytes for cost in costs_of_it))
            _print(family, f"{cycles / 1e6:.2f}", memory)

        _print(f"\n{f'a probe on {len(chips)} chips':<34}", "step cycles", "dev cycles", "memory")
        for name, (step, dev) in zip(trained, steps, strict=True):
            memory = readable_size(step.temporary_bytes + step.output_bytes)
            _print(name, f"{step.cycles:,}", f"{dev.cycles:,}", memory)


if sys.argv[1:] not in ([], ["--tiny"]):
    sys.exit(f"expected --tiny or no argument, but got {' '.join(sys.argv[1:])}")
main(tiny=bool(sys.argv[1:]))
