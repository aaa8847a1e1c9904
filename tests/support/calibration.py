"""Simulation-based calibration of the default sampler, for a test and for a benchmark.

If a study is simulated from a draw of the prior, then any function of that draw and of the data has
a uniform rank among the same function of independent posterior draws.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_cdm.data.coordinates import replace_observed
from pymc_cdm.hierarchy.evaluation import build_trial_distribution
from pymc_cdm.inference.blocked.sampling import sample_by_subject
from pymc_cdm.inference.pilot import build_deferred_model, build_subject_initial_estimate
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.planning.simulation import prepare_template_model

RANK_COUNT = 20  # The chains are thinned to one draw fewer.


class Calibration:
    """Draws studies of `design` from the `pm.Model`'s priors, and ranks their true values.

    The ranked quantities are the group coefficients, the SDs, the first subject's effects and the
    total log-likelihood. Two defaults depend on the data, so `parameters` must fix `lapse_rt` if
    there are lapses, and a free `direction` needs a prior in `priors`.
    """

    def __init__(self, design, model, parameters, priors, seed=0):
        template = prepare_template_model(
            design, model=model, parameters=parameters, links={}, namespace={}
        )
        pymc_model = build_deferred_model(template, priors)
        self._template, self._model, self._priors = template, pymc_model, priors
        sds = [x for x in pymc_model.free_RVs if x.name.endswith("_subject_sd")]
        self._sd_names = [x.name for x in sds]
        outputs = [pymc_model.coefficients, pt.concatenate(sds), pymc_model["y"]]
        self._draw = build_interpreted_function([], outputs, random_seed=seed)
        coefficients, observed = pt.dvector(), pt.dmatrix()
        dist = build_trial_distribution(template.specification, template.data, coefficients)
        self._compute_log_likelihood = build_interpreted_function(
            [coefficients, observed], pm.logp(dist, observed).sum()
        )
        free = template.specification.free
        group = [(name, column) for name in free for column in free[name].design.group.names]
        self.labels = [
            *(f"{name}: {column}" for name, column in group),
            *(
                f"SD of {name}: {term}"
                for name in free
                for term in pymc_model.coords.get(f"{name}_term", ())
            ),
            *(f"first subject's {effect}" for effect in pymc_model.coords["effect"]),
            "log-likelihood",
        ]

    def draw_study(self):
        """Return the next study's true coefficients, true SDs and observations."""
        return self._draw()

    def rank_study(self, study, settings, seed):
        """Fit `study`, and return the number of draws below each true value, and `Convergence`."""
        true_coefficients, true_sds, observed = study
        trials = replace_observed(self._template.data.trials, observed)
        prepared = replace(self._template, data=self._template.prepare_trials(trials))
        # A new `pm.Model` and the search for a pilot estimate would each cost more than sampling.
        # The sampler takes only the priors from the model, and its initial points from the pilot.
        model, pilot = self._model, build_subject_initial_estimate(prepared)
        model.prepared = prepared.replace_artifacts(pilot=pilot)
        vars(model).pop("start", None)
        posterior = sample_by_subject(model, self._priors, settings, np.random.default_rng(seed))
        sds = np.dstack([posterior.idata["posterior"][name] for name in self._sd_names])
        coefficients, sds = np.concatenate(posterior.coefficients), np.concatenate(sds)
        indices = np.linspace(0, len(sds) - 1, RANK_COUNT - 1).astype(int)
        true_values, *draws = self._compute_quantities(
            np.vstack([true_coefficients, coefficients[indices]]),
            np.vstack([true_sds, sds[indices]]),
            observed,
        )
        return pd.Series(np.sum(draws < true_values, axis=0), self.labels), posterior.convergence

    def _compute_quantities(self, coefficients, sds, observed):
        layout = self._template.layout
        group, effects, _ = np.hsplit(
            coefficients, np.cumsum([layout.group_size, layout.effect_count])
        )
        log_likelihood = [self._compute_log_likelihood(row, observed) for row in coefficients]
        return np.column_stack([group, sds, effects, log_likelihood])
