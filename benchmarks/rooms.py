"""`rlsandbox transfer rooms` with the arms of commit f603012, here and in a checkout of that commit.

Usage: python benchmarks/rooms.py PATH_TO_THAT_CHECKOUT
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ARMS = ("shared", "unrelated-shared", "fine-tuned", "frozen", "unrelated-fine-tuned", "one-task-fine-tuned")


def seconds(checkout: Path, *options: str) -> float:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS", "PYTHONPATH"))}
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "rlsandbox",
            "transfer",
            "rooms",
            "--workers=2",
            f"--out={folder}/new",
            *options,
        ]
        started = time.perf_counter()
        subprocess.run(
            [*command, *(f"--arm={arm}" for arm in ARMS)], cwd=checkout, env=variables, capture_output=True, check=True
        )
        return time.perf_counter() - started


checkouts = Path(__file__).parents[1], Path(sys.argv[1])
for checkout in checkouts:
    seconds(checkout, "--seeds=1", "--steps=2100")  # compiles
for _ in range(2):
    now, then = map(seconds, checkouts)
    print(f"{now:.0f} s here, and {then:.0f} s there: {then / now:.2f}x", flush=True)
