"""Simulation-based calibration of the default sampler, on many tiny hierarchies."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm.inference.settings import Settings
from tests.support.calibration import RANK_COUNT, Calibration

STUDY_COUNT = 200
SETTINGS = Settings(draws=130, tune=60, chains=1, cores=1, progressbar=False)
FIXED = {"ndt": 0.3, "direction": 0, "lapse": 0.05, "lapse_rt": 0.8}
PRIORS = {"threshold": pm.Gamma.dist(9, 7)}


def build_calibration(priors):
    """Return a model of a drift per subject and a shared threshold, in which the priors matter."""
    return Calibration(
        cdm.design(3, 4), "circular", FIXED | {"threshold": "1 + (0 | subject)"}, priors
    )


def compute_z_scores(ranks):
    """Return the z-scores of each quantity's mean rank and dispersion, and of the mean dispersion.

    Studies are independent, but quantities are not, so pooling averages within each study.
    """
    offsets = ranks - (RANK_COUNT - 1) / 2
    excess = offsets**2 - np.arange(RANK_COUNT).var()
    terms = {"mean": offsets, "dispersion": excess.assign(pooled=excess.mean(axis=1))}
    table = pd.concat(terms, axis=1)
    return table.mean() / table.sem()


def test_true_values_have_uniform_ranks():
    calibration = build_calibration(PRIORS)
    ranks = pd.DataFrame(
        calibration.rank_study(calibration.draw_study(), SETTINGS, seed)[0]
        for seed in range(STUDY_COUNT)
    )
    z_scores = compute_z_scores(ranks)
    # A calibrated sampler fails for about 1 seed in 100.
    assert z_scores.abs().max() < stats.norm.isf(0.005 / len(z_scores)), z_scores.to_string()
