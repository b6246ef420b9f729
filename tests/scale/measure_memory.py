"""Peak memory and processor time for 100,000 sentences and a million, for docs/scale.md.

python -m tests.scale.measure_memory analyze|extract [COUNT ...]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "google/bert_uncased_L-2_H-128_A-2"
COMMANDS = {
    "analyze": ["--analyses=surface", "--noreport"],
    "extract": ["--layers=1", "--level=word"],
}
SUBJECTS = ("Dogs", "Teachers", "The twins", "Old sailors", "We", "Nobody's friends")
VERBS = ("saw", "counted", "quietly sold", "lost", "painted")
OBJECTS = ("boats", "red apples", "letters", "small stones")


def write_sentences(path, count):
    """Each holds its own number, so all differ, and the vocabulary never stops growing."""
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            subject, verb, things = map(chance.choice, (SUBJECTS, VERBS, OBJECTS))
            file.write(f"{subject} {verb} {number * 7919 % 10**6:06d} {things}\n")


def measure(command, count):
    with tempfile.TemporaryDirectory() as folder:
        corpus, out = Path(folder, "in.txt"), Path(folder, "out")
        write_sentences(corpus, count)
        flags = [f"--input={corpus}", f"--output_dir={out}", f"--model={MODEL}", *COMMANDS[command]]
        program = [sys.executable, "-m", "bert_attn_jax", command, *flags]
        _, status, used = os.wait4(subprocess.Popen(program, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        written = "surface.json" if command == "analyze" else "manifest.json"
        pieces = json.loads((out / written).read_text())["pieces"]
    print(
        f"{command}: {count:,} sentences, {pieces:,} pieces, peak {used.ru_maxrss / 1024:.0f} MiB,"
        f" {used.ru_utime + used.ru_stime:.1f} s of processor time",
        flush=True,
    )
    return used.ru_maxrss


if __name__ == "__main__":
    command, *counts = sys.argv[1:]
    print("To fill the compilation cache, since compiling would hide any growth:")
    measure(command, 20_000)
    peaks = [measure(command, int(count)) for count in counts or (100_000, 1_000_000)]
    print(f"The last peak is {peaks[-1] / peaks[0]:.3f} times the first")
