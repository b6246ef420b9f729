"""The command line, sent a signal at a chosen step of its work on the output folder.

    python -m tests.scale.victim SIGNAL STEP DELAY COMMAND --flag=value ...

A step is the opening, renaming or removal of a file or folder there; "commit" stands for the step
that commits this process's second chunk. The signal comes DELAY seconds later. With STEP "never",
the program runs to its end and prints the number of steps.
"""

import atexit
import os
import re
import signal
import sys
import threading

from bert_attn_jax.cli.main import main

EVENTS = ("open", "os.rename", "os.remove", "os.mkdir")

if __name__ == "__main__":
    name, step, delay, *sys.argv[1:] = sys.argv[1:]
    folder = next(flag for flag in sys.argv if flag.startswith("--output_dir=")).partition("=")[2]
    steps, commits = [], []

    def watch(event, details):
        if event not in EVENTS or not str(details[0]).startswith(folder):
            return
        steps.append(event)
        is_commit = event == "os.rename" and re.search(r"/[0-9]+\.json$", str(details[1]))
        commits.extend([event] if is_commit else [])
        if step == str(len(steps)) or (step == "commit" and is_commit and len(commits) == 2):
            target = (os.getpid(), signal.Signals[name])
            if float(delay):
                threading.Timer(float(delay), os.kill, target).start()
            else:
                os.kill(*target)

    sys.addaudithook(watch)
    atexit.register(lambda: step == "never" and print(f"steps: {len(steps)}"))
    main()
