"""Fit one pickled case of `fit_speed.py`, with the version of the package that is on the path.

The last line of output is JSON. It has only `timed_out` if the limit was reached.
"""

import json
import os
import pickle
import sys
import threading
import time
import warnings
from pathlib import Path

import pymc_cdm as cdm


def exit_at(cpu_deadline: float, finished: threading.Event) -> None:
    while not finished.wait(0.5):
        if time.process_time() > cpu_deadline:
            print(json.dumps({"timed_out": True}), flush=True)
            os._exit(0)


def main() -> None:
    table, reading, fitting, max_cpu_seconds = pickle.loads(Path(sys.argv[1]).read_bytes())
    computes_loo, finished = fitting.pop("computes_loo", False), threading.Event()
    warnings.simplefilter("ignore")
    trials, fit = cdm.read_trials(table, **reading), cdm.fit
    start, elapsed_start = time.process_time(), time.perf_counter()
    threading.Thread(target=exit_at, args=(start + max_cpu_seconds, finished), daemon=True).start()
    result = fit(trials, **fitting, progressbar=False, checkpoint=False)
    record = {
        "cpu_seconds": time.process_time() - start,
        "elapsed_seconds": time.perf_counter() - elapsed_start,
        "timed_out": False,
        "converged": result.converged,
        "r_hat": result.convergence.r_hat,
        "ess": result.convergence.ess_bulk,
        "verdict": str(result.convergence),
    }
    finished.set()
    if computes_loo:
        record["elpd"] = result.loo().elpd_i.values.round(4).tolist()
    effects = result.idata["posterior"]["subject_effects"]
    for name in ("mean", "std"):
        record[name] = getattr(effects, name)(("chain", "draw")).values.ravel().round(6).tolist()
    print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
