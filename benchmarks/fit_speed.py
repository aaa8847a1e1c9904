"""Convergence and CPU time of `fit` at default settings, on real and hard data sets.

    ./run python benchmarks/fit_speed.py DATA_DIRECTORY --baseline CHECKOUT [--cases NAME ...]

Each fit runs in a new process, after a short fit that fills the disk caches. `CHECKOUT` is the
source tree of another version. Finished fits are appended to `--records`, and are not repeated.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fit_cases import Case, list_cases

PROJECT_DIRECTORY = Path(__file__).parents[1]
CACHE_FILLING_SETTINGS = {"draws": 4, "tune": 20, "chains": 2}


def run_fit(case: Case, source: Path, max_cpu_seconds: float, **settings: Any) -> dict[str, Any]:
    """Fit `case` in a new process that imports the package from `source`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "case.pickle"
        path.write_bytes(pickle.dumps((*case[:2], case.fitting | settings, max_cpu_seconds)))
        command = [sys.executable, Path(__file__).with_name("fit_worker.py"), path]
        environment = os.environ | {"PYTHONPATH": str(source)}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return {"cpu_seconds": max_cpu_seconds} | json.loads(output.splitlines()[-1])


def compute_seed_disagreement(records: pd.DataFrame) -> float:
    """Return the largest distance of a seed's subject effect from their mean, in posterior SDs."""
    means, sds = (np.array(records[name].dropna().tolist()) for name in ("mean", "std"))
    return float(np.max(np.abs(means - means.mean(axis=0)) / sds.mean(axis=0)))


def summarize_case(records: pd.DataFrame) -> dict[str, Any]:
    current, baseline = (records[records["version"] == x] for x in ("current", "baseline"))
    row: dict[str, Any] = {}
    if not current["timed_out"].all():
        row = {
            "converged": f"{current['converged'].eq(True).sum()} of {len(current)}",
            "R-hat": current["r_hat"].max(),
            "ESS": current["ess"].min(),
            "seeds differ by": compute_seed_disagreement(current),
            "median CPU s": current["cpu_seconds"].median(),
            "max CPU s": current["cpu_seconds"].max(),
        }
    for record in baseline.itertuples():
        row["baseline CPU s"] = record.cpu_seconds
        row["baseline R-hat"] = "timed out" if record.timed_out else f"{record.r_hat:.3f}"
        row["ratio"] = record.cpu_seconds / current["cpu_seconds"].median()
    return row


def rank_accounts(records: pd.DataFrame) -> pd.DataFrame:
    """Compare the accounts of Kvam's cue by leave-one-out cross-validation."""
    pointwise = pd.DataFrame(records.set_index("case")["elpd"].dropna().to_dict())
    deficits = pointwise.rsub(pointwise[pointwise.sum().idxmax()], axis=0)
    columns = {"elpd": pointwise.sum(), "behind": deficits.sum()}
    return pd.DataFrame(columns | {"SE": deficits.std() * len(deficits) ** 0.5}).sort_values(
        "behind"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--baseline", type=Path, help="the version to compare with, on one seed")
    parser.add_argument("--cases", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-cpu-seconds", type=float, default=600, help="for each fit")
    parser.add_argument("--records", type=Path, default=Path("results/fit_speed.jsonl"))
    arguments = parser.parse_args()
    loaders = list_cases(arguments.data_directory)
    arguments.records.parent.mkdir(exist_ok=True)
    arguments.records.touch()

    def read_records() -> list[dict[str, Any]]:
        return list(map(json.loads, arguments.records.read_text().splitlines()))

    versions = [("current", PROJECT_DIRECTORY, arguments.seeds)]
    versions += [("baseline", arguments.baseline, 1)] if arguments.baseline else []
    for name in loaders if arguments.cases is None else arguments.cases:
        for version, source, seed_count in versions:
            finished = {
                x["seed"] for x in read_records() if (x["case"], x["version"]) == (name, version)
            }
            if not (seeds := [x for x in range(1, seed_count + 1) if x not in finished]):
                continue
            case = loaders[name]()
            if not finished:
                run_fit(case, source, 90, **CACHE_FILLING_SETTINGS)
            for seed in seeds:
                computes_loo = (version, seed) == ("current", 1) and "cue" in case.reading
                settings = {"random_seed": seed, "computes_loo": computes_loo}
                record = run_fit(case, source, arguments.max_cpu_seconds, **settings)
                print(name, version, seed, f"{record['cpu_seconds']:.1f} s", record.get("verdict"))
                with arguments.records.open("a") as file:
                    labels = {"case": name, "version": version, "seed": seed}
                    print(json.dumps(labels | record), file=file)
    records = pd.DataFrame(read_records())
    if "elpd" in records:
        print(rank_accounts(records).round().to_string())
    groups = records.groupby("case", sort=False)
    table = pd.DataFrame.from_dict({name: summarize_case(x) for name, x in groups}, orient="index")
    print(table.round(3).to_string())
    if "ratio" in table:
        print(f"Geometric mean of the ratios: {np.exp(np.log(table['ratio']).mean()):.1f}")


if __name__ == "__main__":
    main()
