"""Parameter recovery with real fits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose

import pymc_cdm as cdm

VALUES = {"drift": 2.0, "threshold": 1.2, "ndt": 0.3}


class TestRecovery:
    options = {"threshold": 1.2, "ndt": 0.3, "direction": 0, "lapse": 0, "progressbar": False}  # noqa: RUF012
    short = {"draws": 100, "tune": 80, "chains": 2, "random_seed": 1}  # noqa: RUF012
    design = cdm.design(1, 40, {"level": ["a", "b"]})

    def test_recover_draws_from_priors_on_executor(self):
        with ThreadPoolExecutor(1) as pool:
            study = cdm.recover(
                self.design, drift="level", studies=12, executor=pool, **self.options, **self.short
            )
        first = study.table.query("condition == 'level=a'")
        assert np.corrcoef(first["rank"], (first["true"] - first["mean"]) / first["sd"])[0, 1] > 0.9
        assert np.corrcoef(first["true"], first["mean"])[0, 1] > 0.95
        assert len(cdm.plots.recovery(study).axes) == 4

    def test_recover_with_fixed_truth_is_independent_of_core_count(self):
        truth = VALUES | {"drift": {"level": {"a": 1, "b": 4}}}
        study = cdm.recover(
            self.design,
            truth=truth,
            drift="level",
            studies=3,
            cores=1,
            **self.options,
            **self.short,
        )
        assert_allclose(study.table["true"], [1, 4] * 3)
        assert (study.summary()["rmse"] < 0.6).all()
        assert "of 3 fits converged" in repr(study)
        arguments = {"truth": truth, "drift": "level", "studies": 3, "cores": 2}
        assert cdm.recover(self.design, **arguments, **self.options, **self.short).table.equals(
            study.table
        )
