"""Time and peak memory of a fresh process, and tables for the docs."""

import os
import subprocess
import sys
import time


def spent(*words: object) -> tuple[float, float]:
    """Seconds and peak megabytes of `python WORDS`."""
    # A child's peak starts from its parent's size, so a small process stands in between.
    relay = (
        "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
    )
    relay += "print(usage.ru_maxrss); sys.exit(status != 0)"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", relay, sys.executable, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def seconds(work, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def print_row(*cells: object, header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def hardware() -> str:
    return f"{os.cpu_count()} cores, {os.uname().machine}, Python {sys.version.split()[0]}"
