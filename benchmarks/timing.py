"""Timing a piece of work in a process of its own, so that its peak memory is its own too."""

import logging
import multiprocessing
import platform
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float


def measure(work, *arguments, repeats=3, warm_up=None):
    """The best of `repeats` runs of `work(*arguments)`, after one on `warm_up` arguments."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_best_of, work, arguments, repeats, warm_up).result()


def _best_of(work, arguments, repeats, warm_up):
    from hsiscale.progress import log

    log.setLevel(logging.ERROR)
    if warm_up is not None:
        work(*warm_up)
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        # Work that needs setting up returns the time that counts.
        own = work(*arguments)
        times.append(own if isinstance(own, float) else time.perf_counter() - started)
    return Measured(min(times), _peak_mib())


def _peak_mib():
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's peak too
        return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) / 1024
    return psutil.Process().memory_info().rss / 2**20


def machine():
    import torch

    from hsiscale.engines.base import usable_cores

    cpus = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    return (
        f"{usable_cores()} cores of {name[1] if name else platform.processor()} "
        f"({torch.backends.cpu.get_cpu_capability()}), torch {torch.__version__}"
    )


def print_table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
