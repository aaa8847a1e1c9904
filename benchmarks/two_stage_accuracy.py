"""Compare CueTwoStage with an Euler simulation of the process that it approximates.

Run: ./run python benchmarks/two_stage_accuracy.py
"""

import math

import numba
import numpy as np
import pandas as pd
from scipy import stats

from pymc_cdm.kernels.circular import survival
from pymc_cdm.kernels.circular.start_draws import draw_from_start
from pymc_cdm.kernels.two_stage.transform import draw_starts

STEP = 0.002
BINS = 16  # Of equal mass in RT, and as many in angle within each.
NAMES = ("drift", "threshold", "cue_direction", "cue_drift", "cue_duration")
CASES = [
    (3.0, 2.0, 1.7, 1.0, 0.1),
    (3.0, 2.0, 1.7, 1.0, 0.5),
    (3.0, 2.0, 0.7, 0.5, 1.0),
    (3.0, 2.0, 0.0, 2.0, 1.0),
    (3.0, 2.0, 2.4, 2.0, 1.0),
    (1.5, 1.2, 1.7, 1.0, 0.5),
    (5.0, 3.0, 1.7, 2.0, 1.0),
]


@numba.njit
def simulate_euler(
    rng: np.random.Generator,
    trial_count: int,
    drift: float,
    threshold: float,
    cue_direction: float,
    cue_drift: float,
    cue_duration: float,
) -> np.ndarray:
    """Return rows of (time since the stimulus, angle), with a bridge test within each step."""
    out = np.empty((trial_count, 2))
    cue = cue_drift * np.exp(1j * cue_direction)
    for trial in range(trial_count):
        position, distance, step = 0j, threshold, -round(cue_duration / STEP)
        while True:
            noise = complex(rng.standard_normal(), rng.standard_normal()) * math.sqrt(STEP)
            position += (cue if step < 0 else drift) * STEP + noise
            previous_distance, distance = (
                distance,
                threshold - math.sqrt(position.real**2 + position.imag**2),
            )
            bridge_exponent = 2 * previous_distance * distance / STEP
            if bridge_exponent < 30 and rng.standard_exponential() > bridge_exponent:
                break
            step += 1
        out[trial] = (step + rng.random()) * STEP, math.atan2(position.imag, position.real)
    return out


def compute_total_variation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the total variation between equal-sized samples, in equal-mass cells of `first`."""
    levels = np.linspace(0, 1, BINS + 1)[1:-1]
    edges = np.quantile(first[:, 0], levels)
    rows = [np.searchsorted(edges, sample[:, 0]) for sample in (first, second)]
    total = 0
    for row in range(BINS):
        angles = first[rows[0] == row, 1], second[rows[1] == row, 1]
        cuts = np.r_[-4, np.quantile(angles[0], levels), 4]
        total += np.abs(np.histogram(angles[0], cuts)[0] - np.histogram(angles[1], cuts)[0]).sum()
    return total / (2 * len(first))


def compute_distances(parameters: dict[str, float], trials: int) -> dict[str, float]:
    """Return the fraction of first-stage exits, and distances among second-stage trials."""
    rng = np.random.default_rng(1)
    drift, threshold, cue_direction, cue_drift, cue_duration = (parameters[name] for name in NAMES)
    reference = simulate_euler(
        rng, trials, drift, threshold, cue_direction, cue_drift, cue_duration
    )
    reference = reference[reference[:, 0] > 0]
    ones = np.ones(len(reference))

    def draw_model_trials() -> np.ndarray:
        cue = cue_direction, cue_duration / threshold**2, cue_drift * threshold
        start = draw_starts(rng, *np.outer(cue, ones))
        return draw_from_start(rng, *np.outer((drift, threshold, 0), ones), *start)

    model = draw_model_trials()
    log_survival = survival.log_survival(cue_duration, cue_drift, threshold)[0]
    return {
        "early share": -np.expm1(log_survival),
        "simulated": 1 - len(reference) / trials,
        "KS of RT": stats.ks_2samp(reference[:, 0], model[:, 0], method="asymp").statistic,
        "KS of angle": stats.ks_2samp(reference[:, 1], model[:, 1], method="asymp").statistic,
        "mean time, ms off": 1000 * (model[:, 0].mean() - reference[:, 0].mean()),
        "TV": compute_total_variation(reference, model),
        "TV of noise": compute_total_variation(draw_model_trials(), model),
    }


def main() -> None:
    cases = [dict(zip(NAMES, case, strict=True)) for case in CASES]
    print(
        pd.DataFrame([case | compute_distances(case, 400_000) for case in cases])
        .round(3)
        .to_string()
    )


if __name__ == "__main__":
    main()
