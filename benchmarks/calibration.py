"""Simulation-based calibration of the default sampler on three hierarchical models.

Run: ./run python benchmarks/calibration.py [--output-directory DIRECTORY] [--studies N] [MODEL ...]

Each study is appended to a file in the output directory, so a repeated command resumes. Delete that
directory after a change to the sampler or to the cases.
"""

import timing  # noqa: F401 (it limits the threads)  # isort: skip

import argparse
import gc
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm.inference.settings import Settings
from tests.support.calibration import RANK_COUNT, Calibration

SETTINGS = Settings(draws=300, tune=250, chains=1, cores=1, progressbar=False, checkpoint=False)
BIN_COUNT = 10
FIXED = {"direction": 0, "lapse": 0.02, "lapse_rt": 0.8}
SHARED = "1 + (0 | subject)"
NARROW_PRIORS = {
    "drift": pm.Gamma.dist(16, 5),
    "threshold": pm.LogNormal.dist(np.log(1.3), 0.2),
    "ndt": pm.LogNormal.dist(np.log(0.3), 0.2),
    "drift_subject_sd": pm.HalfNormal.dist(0.3),
    "threshold_subject_sd": pm.HalfNormal.dist(0.2),
    "ndt_subject_sd": pm.HalfNormal.dist(0.15),
}
# The design, the model, its parameters, and the priors that replace the defaults.
CASES: dict[str, tuple[cdm.Trials, str, dict[str, Any], dict[str, Any]]] = {
    "plain": (
        cdm.design(5, 15, {"level": ["a", "b"]}),
        "circular",
        {"drift": "level", "lapse_rt": 0.8},
        {"direction": pm.Normal.dist(0, 0.5)},
    ),
    "swaps": (
        cdm.design(4, 30, non_targets=1),
        "circular",
        FIXED | {"guess": "1", "swap": "1", "guess_threshold": SHARED},
        NARROW_PRIORS | {"guess_threshold": pm.LogNormal.dist(np.log(1.2), 0.2)},
    ),
    "race": (
        cdm.design(4, 10, cues=[None, 40, 120]),
        "cue_race",
        FIXED | {"attention": SHARED, "cue_sigma": SHARED},
        NARROW_PRIORS
        | {"cue_drift": pm.Gamma.dist(9, 3), "cue_sigma": pm.LogNormal.dist(np.log(0.7), 0.3)},
    ),
}


def run_studies(name: str, study_count: int, path: Path) -> pd.DataFrame:
    """Append the studies that `path` lacks to it, and return one row for each study."""
    calibration = Calibration(*CASES[name])
    rows = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    for index in range(study_count):
        study = calibration.draw_study()  # Also for finished studies, to advance the generator.
        if index < len(rows):
            continue
        start_time, row = time.process_time(), dict[str, Any](study=index, error=None)
        try:
            ranks, convergence = calibration.rank_study(study, SETTINGS, index)
        except Exception as error:
            row["error"] = repr(error)
        else:
            row |= {"ranks": ranks.to_dict(), "stuck": bool(convergence.stuck_updates)}
            row |= {key: getattr(convergence, key) for key in ("r_hat", "ess_bulk", "divergences")}
        rows.append(row | {"seconds": time.process_time() - start_time})
        with path.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    return pd.DataFrame(rows[:study_count])


def summarize_ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return each quantity's p-value of a χ² test of uniformity, and its intervals' coverage."""
    bins = ranks * BIN_COUNT // RANK_COUNT
    distances = ((ranks + 0.5) / RANK_COUNT - 0.5).abs()
    return pd.DataFrame(
        {
            "p": bins.apply(lambda x: stats.chisquare(np.bincount(x, minlength=BIN_COUNT)).pvalue),
            "coverage_50": (distances < 0.25).mean(),
            "coverage_90": (distances < 0.45).mean(),
        }
    )


def print_diagnostics(studies: pd.DataFrame) -> None:
    """Print every study that raised or mixed poorly. The latter's ranks are in the summary."""
    is_unmixed = (studies["r_hat"] > 1.1) | studies["stuck"]
    print(
        f"{len(studies)} studies, {studies['seconds'].mean():.2f} CPU s each; "
        f"{studies['error'].notna().sum()} raised; {is_unmixed.sum()} have an R-hat above 1.1 or a "
        f"stuck update; {(studies['divergences'] > 0).sum()} have divergences; "
        f"the smallest bulk ESS has a median of {studies['ess_bulk'].median():.0f}"
    )
    if (is_listed := is_unmixed | studies["error"].notna()).any():
        print(studies[is_listed].drop(columns="ranks").round(2).to_string(index=False))


def plot_ranks(ranks_by_model: dict[str, pd.DataFrame]) -> Figure:
    """Plot each quantity's ECDF minus the uniform one, in a 95% Kolmogorov-Smirnov band."""
    figure = Figure(figsize=(4 * len(ranks_by_model), 3.2), layout="constrained")
    fractions = np.arange(RANK_COUNT + 1) / RANK_COUNT
    panels = figure.subplots(1, len(ranks_by_model), sharey=True, squeeze=False)[0]
    for axes, (name, ranks) in zip(panels, ranks_by_model.items(), strict=True):
        limit = stats.kstwo.ppf(0.95, len(ranks))
        axes.axhspan(-limit, limit, color="0.92")
        ecdf = np.mean(ranks.to_numpy() < np.arange(RANK_COUNT + 1)[:, None, None], axis=1)
        axes.plot(fractions, ecdf - fractions[:, None], linewidth=0.7)
        axes.set(title=f"{name}: {ranks.shape[1]} quantities", xlabel="Fractional rank")
    panels[0].set_ylabel("ECDF minus uniform CDF")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--output-directory", type=Path, default=Path("results/calibration"))
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    gc.set_threshold(100_000)  # Each collection traverses the objects of PyTensor and numba.
    ranks_by_model, p_values = {}, []
    for name in arguments.models or CASES:
        path = arguments.output_directory / f"{name}.jsonl"
        studies = run_studies(name, arguments.studies, path)
        ranks_by_model[name] = pd.DataFrame(list(studies["ranks"].dropna()))
        summary = summarize_ranks(ranks_by_model[name])
        p_values += list(summary["p"])
        summary.loc["mean"] = summary.mean()
        print(f"\n{name}\n{summary.round(3).to_string()}")
        print_diagnostics(studies)
    print(
        f"\n{np.sum(np.less(p_values, 0.05))} of {len(p_values)} p-values are below 0.05. "
        f"The smallest, times their number, is {min(p_values) * len(p_values):.3g}."
    )
    plot_ranks(ranks_by_model).savefig(arguments.output_directory / "ranks.png", dpi=120)


if __name__ == "__main__":
    main()
