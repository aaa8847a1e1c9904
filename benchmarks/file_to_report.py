"""Measure the CPU time of each step from a file to its report, and the peak memory, by study size.

Run: ./run python benchmarks/file_to_report.py [SUBJECTSxTRIALS ...]

Each size runs in a separate process, on one core. The first size is that of Kvam (2019). The chains
are short and of fixed length, and a warm-up fit excludes compilation from the times.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pymc_cdm as cdm
from pymc_cdm.inference.nuts import CompiledModel

COLUMNS = {name: name for name in ("rt", "response", "target", "subject")}
MODEL = {"drift": "difficulty", "threshold": "emphasis"}
SAMPLER = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False, "checkpoint": False}


def measure_workflow(subjects: int, trials_per_subject: int, directory: Path) -> str:
    """Return a Markdown row with the CPU time of each step and the peak memory."""
    simulated = cdm.datasets.simulated(subjects, trials_per_subject)
    simulated.table.to_csv(directory / "study.csv", index=False)
    cdm.fit(simulated, **MODEL, **SAMPLER, draws=4, tune=20).plot()
    seconds = []

    def time_call(function: Callable, *arguments: Any, **options: Any) -> Any:
        start = time.process_time()
        value = function(*arguments, **options)
        seconds.append(f"{time.process_time() - start:.1f} s")
        return value

    trials = time_call(cdm.read_trials, directory / "study.csv", **COLUMNS, period=360)
    result = time_call(cdm.fit, trials, **MODEL, **SAMPLER, draws=250, tune=200)
    loaded = time_call(lambda: cdm.load(result.save(directory / "fit.nc")))
    time_call(loaded.report, directory / "report.html")
    time_call(loaded.loo)
    peak_gigabytes = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    )  # Linux counts in kB.
    sampler = CompiledModel(result.model)
    point, start = sampler.draw_initial_point(0), time.process_time()
    for _ in range(100):
        sampler.logp_and_gradient(point)
    gradient = f"{10 * (time.process_time() - start):.2f} ms"
    return (
        f"| {subjects} × {trials_per_subject:,} | "
        f"{' | '.join(seconds)} | {gradient} | {peak_gigabytes:.2f} GB |"
    )


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["12x960", "12x9600", "120x960"]
    if len(sizes) == 1:
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            warnings.catch_warnings(action="ignore"),
        ):
            subjects, trials_per_subject = map(int, sizes[0].split("x"))
            print(measure_workflow(subjects, trials_per_subject, Path(temporary_directory)))
    else:
        print("| Size | Read | Fit | Save and load | Report | LOO | Gradient | Peak |", flush=True)
        for size in sizes:
            subprocess.run([sys.executable, __file__, size], check=True)
