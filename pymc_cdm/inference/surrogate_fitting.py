"""Fit a surrogate to a simulated likelihood, sample it, and estimate its Monte Carlo error.

A design row is a set of one subject's trials with the same parameters, and its design points are
the parameter values at which it is simulated. A search with small simulations first locates the
estimate. Short runs of MCMC then alternate with simulations at their draws, until the points cover
the posterior and the surrogate predicts new simulations. Rows are independent tasks, so the cost is
linear in the number of subjects.

Noise in the regression lowers the surrogate away from its points. On a flat ridge that would
confine the posterior to them, more so in a hierarchy, where every row adds noise. A row's points
are therefore as dispersed as one subject's likelihood, however narrow the posterior is, and
iteration continues while the posterior is wider than the points.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from scipy import stats

from pymc_cdm.approximate.kde.likelihood import KDE, TOO_MANY_ROWS_MESSAGE
from pymc_cdm.approximate.surrogate import (
    SurrogateLikelihood,
    compute_whitened_distance,
    compute_whitening_matrix,
    count_quadratic_terms,
    group_trial_indices,
)
from pymc_cdm.data.regions import get_reference_locations
from pymc_cdm.distributions.core import observation_model
from pymc_cdm.hierarchy.builder import HierarchicalModel, build_hierarchical_model
from pymc_cdm.hierarchy.evaluation import compute_log_likelihood
from pymc_cdm.hierarchy.initial_values import PilotEstimate
from pymc_cdm.hierarchy.likelihood_methods import SimulatedMethod
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference import pilot as pilots
from pymc_cdm.inference.mcmc import run_mcmc
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.simulation_tasks import RowSimulationTask, get_survival_times
from pymc_cdm.utils.execution import Checkpoint, run_tasks

_MAX_SEARCH_ROUNDS, _MIN_ITERATIONS, _MAX_ITERATIONS = 15, 2, 10
_SEARCH_SIMULATIONS = 2000
_MAX_SEARCH_SD = 0.2  # Of a search round's points, on the link scale.
_MAX_SEARCH_DISTANCE = 4.0  # A search round's step, in SDs of its points.
_INFLATION, _JITTER = 1.3, 0.3  # The scale of draws and of added noise, in posterior SDs.
_SIMULATIONS_PER_TRIAL = 16  # At each point, per trial of the row's subject.
_MIN_SIMULATIONS, _MAX_SIMULATIONS = 4000, 200_000
_MIN_POINTS = 114  # With fewer, almost no point is in a posterior's tails.
_MIN_TASKS = 6  # Rows are split to reach this, for parallelism, progress and checkpoints.
_MAX_SUBJECT_ROWS = 100
_MAX_ERROR_RATIO = 1.7  # Of the errors in predicting new simulations and in fitting them.
_PILOT_DRAWS = 400  # The draws around which the first refinement simulates.
_BOOTSTRAP_COUNT = 6
_REWEIGHTED_DRAWS = 150  # The Monte Carlo error reweights about this many draws.
_TARGET_ERROR, _WARNING_ERROR, _MAX_SIMULATION_FACTOR = 0.13, 0.3, 5
_MAX_LOG_WEIGHT = 2.0  # Keeps one draw in a tail from dominating a reweighted mean.
# A posterior's largest RMS distance from the centre of the points, along any axis and in their SDs,
# is about 1 where they cover it, and 1.6 or more on a flat ridge.
_MAX_RMS_DISTANCE = 1.3
# The SD of points on the link scale where the trials are uninformative: for one subject, and at
# most. `Parameter.surrogate_sd_factor` multiplies it.
_FLAT_SD, _MAX_FLAT_SD = 0.3, 0.5
_DIFFERENCE_STEP = 0.01
# ABC's noise alone limits a posterior to about the SD of its points, and data to 3/4 of it. On an
# axis where the ratio exceeds the first value, the next points are scaled by the second.
_NOISE_LIMITED_SD, _STRETCH_FACTOR = 0.9, 2.0

type RowSimulations = list[dict[str, np.ndarray]]


class SurrogateFitter:
    """The state of one fit by the KDE or ABC: its design rows, simulations and surrogate.

    The constructor raises ValueError if the design cannot be fitted in this way.
    """

    def __init__(
        self,
        prepared: PreparedModel,
        settings: Settings,
        rng: np.random.Generator,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.prepared, self.settings, self.rng = prepared, settings, rng
        specification, data, trials = prepared.specification, prepared.data, prepared.data.trials
        self.checkpoint, method = checkpoint, specification.likelihood
        assert isinstance(method, SimulatedMethod)
        self.names = specification.surrogate_names
        if not self.names:
            raise ValueError("Only lapses are free, so there is nothing to simulate.")
        predictors = [data.predictors[name] for name in self.names]
        keys = np.column_stack(
            [data.subject_index, *(x.find_distinct_rows()[1] for x in predictors)]
        )
        _, first_trials, self.row_index = np.unique(
            keys, axis=0, return_index=True, return_inverse=True
        )
        self.row_predictors = [predictor.select_rows(first_trials) for predictor in predictors]
        trial_counts, row_subjects = np.bincount(self.row_index), data.subject_index[first_trials]
        if np.bincount(row_subjects).max() > _MAX_SUBJECT_ROWS:
            raise ValueError(
                TOO_MANY_ROWS_MESSAGE.format(trials=len(trials), rows=len(trial_counts))
            )
        method.validate_data(trial_counts)
        if method.counts_cells:
            region_count = get_reference_locations(trials).shape[1] - 1
            self.prepared = prepared.replace_artifacts(halved_region_count=region_count)
        kde = method.settings or KDE()
        default_counts = np.clip(
            _SIMULATIONS_PER_TRIAL * np.bincount(data.subject_index),
            _MIN_SIMULATIONS,
            _MAX_SIMULATIONS,
        )[row_subjects]
        self.simulation_counts = [kde.n_simulations or int(count) for count in default_counts]
        fixed = {k: x for k, x in specification.fixed.items() if k not in observation_model.DOMAINS}
        lapse_rt = specification.fixed.get("lapse_rt", data.median_rt)
        model_arguments = (specification.definition, fixed, self.names)
        self.row_trial_indices = group_trial_indices(self.row_index)
        self.row_tasks = [
            RowSimulationTask(*model_arguments, trials.take_rows(rows), method, lapse_rt)
            for rows in self.row_trial_indices
        ]
        self.trial_fractions = (
            trial_counts / np.bincount(data.subject_index)[row_subjects]
        )  # Of its subject's trials.
        self.term_count, self.survival_times = (
            count_quadratic_terms(len(self.names)),
            get_survival_times(trials),
        )
        self.pooled_simulations: RowSimulations = []
        self.design_points: np.ndarray | None = None  # The latest points that covered a posterior.

    def run(self, priors: Mapping[str, Any]) -> tuple[HierarchicalModel, Posterior]:
        """Fit the surrogate, and return the model that uses it and that model's posterior."""
        pilot = self._search_estimate()
        self._refine_surrogate(
            pilot.draw_coefficients(self.rng, _PILOT_DRAWS), "Covering the estimate", 1 / 3
        )
        short_settings = replace(self.settings, draws=150, tune=160, chains=2, progressbar=False)
        short_settings = replace(short_settings, target_accept=0.8)
        is_full_run = False
        for iteration in range(1, _MAX_ITERATIONS + 2):
            model, pilot = self._build_model(priors, pilot)
            settings = self.settings if is_full_run else short_settings
            posterior = run_mcmc(model, priors, settings, self.rng, self.checkpoint)
            draws, description = (
                posterior.coefficients,
                f"Covering the posterior, iteration {iteration}",
            )
            is_covered = self._compute_rms_distance(draws) < _MAX_RMS_DISTANCE
            if is_full_run and (is_covered or iteration > _MAX_ITERATIONS):
                break
            is_full_effort = (
                is_covered and iteration >= _MIN_ITERATIONS
            ) or iteration == _MAX_ITERATIONS
            error_ratio = self._refine_surrogate(draws, description, 1 if is_full_effort else 1 / 3)
            is_full_run = is_full_effort and (
                error_ratio < _MAX_ERROR_RATIO or iteration == _MAX_ITERATIONS
            )
            # The error scales as 1 / sqrt(simulations), and about two rounds are pooled so far.
            if (
                is_full_run
                and (
                    variance_excess := (self._estimate_monte_carlo_error(draws) / _TARGET_ERROR)
                    ** 2
                    - 1
                )
                > 0
            ):
                self._refine_surrogate(
                    draws,
                    "Reducing the noise",
                    min(max(2 * variance_excess, 1), _MAX_SIMULATION_FACTOR),
                )
        return model, self._add_diagnostics(
            posterior, is_covered and error_ratio < 2 * _MAX_ERROR_RATIO
        )

    def _compute_linear_values(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the simulated parameters on their link scales, as (row, draw, parameter)."""
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        return np.array([predictor(flat) for predictor in self.row_predictors]).T

    def _to_natural_scale(self, linear: np.ndarray) -> np.ndarray:
        """Apply the inverse links along the last axis of `linear`."""
        links = [self.prepared.specification.free[name].link for name in self.names]
        return np.array([link.inverse(x) for link, x in zip(links, linear.T, strict=True)]).T

    def _to_surrogate_coordinates(self, natural: np.ndarray) -> np.ndarray:
        """Map natural values along the last axis to the coordinates of the regression."""
        named = dict(zip(self.names, natural.T, strict=True))
        return np.array(self.prepared.specification.compute_surrogate_coordinates(named)).T

    def _compute_distances(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the whitened distances from the centre of each row's points, as (row, draw)."""
        points = self._to_surrogate_coordinates(
            self._to_natural_scale(self._compute_linear_values(coefficients))
        )
        return np.array(
            list(map(compute_whitened_distance, self._get_surrogate().whitening_matrices, points))
        )

    def _is_within_distance(self, max_distance: float, coefficients: np.ndarray) -> bool:
        return self._compute_distances(coefficients).max() <= max_distance

    def _compute_rms_distance(self, coefficients: np.ndarray) -> float:
        """Return the draws' largest RMS whitened distance from the centre, over rows and axes."""
        whitening = self._get_surrogate().whitening_matrices
        points = self._to_surrogate_coordinates(
            self._to_natural_scale(self._compute_linear_values(coefficients))
        )
        z = points @ whitening[:, 1:, 1:].mT + whitening[:, None, 1:, 0]
        return math.sqrt(np.linalg.eigvalsh(z.mT @ z).max() / z.shape[1])

    def _add_design_noise(self, design_points: np.ndarray) -> np.ndarray:
        """Add noise until each row's points are as dispersed as its subject's likelihood."""
        parameter_count, surrogate = len(self.names), self._get_surrogate()
        steps = design_points.mean(axis=1, keepdims=True) + _DIFFERENCE_STEP * np.vstack(
            [np.zeros(parameter_count), np.eye(parameter_count)]
        )
        points = self._to_surrogate_coordinates(self._to_natural_scale(steps))
        logs = map(surrogate.evaluate, self.row_trial_indices, points)
        scores = [(x[1:] - x[0]) / _DIFFERENCE_STEP for x in logs]
        information = np.array([x @ x.T for x in scores]) / self.trial_fractions[:, None, None]
        # The noise's bias grows with the subject count and the fourth power of distance.
        flat_sd = min(_FLAT_SD * len(self.prepared.layout.subjects) ** 0.25, _MAX_FLAT_SD)
        free = self.prepared.specification.free
        flat_sds = np.array(
            [flat_sd * free[name].defaults.surrogate_sd_factor for name in self.names]
        )
        cholesky = np.linalg.cholesky(information / _INFLATION**2 + np.diag(flat_sds**-2))
        z = (design_points - design_points.mean(axis=1, keepdims=True)) @ cholesky
        variance, axes = np.linalg.eigh(z.mT @ z / z.shape[1])
        noise = self.rng.standard_normal(z.shape) * np.sqrt(np.maximum(1 - variance, 0))[:, None]
        return design_points + noise @ axes.mT @ np.linalg.inv(cholesky)

    def _scale_deviations(self, deviations: np.ndarray) -> np.ndarray:
        """Scale up the centred draws along each axis where ABC's noise may limit their SD."""
        if self.design_points is None or not self.prepared.specification.likelihood.counts_cells:
            return deviations
        whitening = np.array(
            [compute_whitening_matrix(points)[1:, 1:] for points in self.design_points]
        )
        z = deviations @ whitening.mT
        variance, axes = np.linalg.eigh(z.mT @ z / z.shape[1])
        extra_scale = (_STRETCH_FACTOR - 1) * (variance > _NOISE_LIMITED_SD**2)
        return (
            deviations + (z @ axes * extra_scale[:, None]) @ axes.mT @ np.linalg.pinv(whitening).mT
        )

    def _get_surrogate(self) -> SurrogateLikelihood:
        surrogate = self.prepared.artifacts.surrogate
        assert surrogate is not None
        return surrogate

    def _simulate_rows(
        self, design_points: np.ndarray, simulation_counts: list[int], description: str
    ) -> RowSimulations:
        """Simulate each row at its `design_points`, (row, point, parameter) on the link scale.

        Return each row's arrays from `simulate_points`, with `points` in surrogate coordinates.
        """
        settings, part_count = self.settings, math.ceil(_MIN_TASKS / len(self.row_tasks))
        rows = zip(
            self.row_tasks, self._to_natural_scale(design_points), simulation_counts, strict=True
        )
        results = list(
            run_tasks(
                RowSimulationTask.simulate_points,
                [(task, part, n) for task, x, n in rows for part in np.array_split(x, part_count)],
                settings.executor,
                description,
                settings.progressbar,
                cores=settings.cores,
                checkpoint=self.checkpoint,
                key=RowSimulationTask.compute_checkpoint_key,
            )
        )
        row_results = [
            {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
            for parts in batched(results, part_count)
        ]
        if min(len(row["points"]) for row in row_results) < self.term_count + 2:
            raise ValueError(
                "Most parameters near the estimate cannot be simulated. Check for a fixed range "
                "of more than twice its parameter, or a fixed ndt above the RTs."
            )
        return [
            row | {"points": self._to_surrogate_coordinates(row["points"])} for row in row_results
        ]

    def _search_estimate(self) -> PilotEstimate:
        """Alternate small simulations with trust-region estimation until the likelihood stalls."""
        layout, best_level, stall_count = self.prepared.layout, -np.inf, 0
        pilot, trial_count = (
            pilots.build_subject_initial_estimate(self.prepared),
            len(self.prepared.data),
        )
        coefficient_count = max(layout.effect_count, len(self.names)) * len(layout.subjects)
        inflation, simulation_counts = (
            max(2, math.sqrt(0.25 * trial_count / coefficient_count)),
            [_SEARCH_SIMULATIONS] * len(self.row_tasks),
        )
        for round_number in range(1, _MAX_SEARCH_ROUNDS + 1):
            draws = pilot.draw_coefficients(
                self.rng, 2 * self.term_count + 10, inflation, _MAX_SEARCH_SD
            )
            design_points = (
                self._compute_linear_values(draws)
                if round_number == 1
                else self._add_design_noise(self._compute_linear_values(draws))
            )
            simulations = self._simulate_rows(
                design_points, simulation_counts, f"Searching, round {round_number}"
            )
            whitening = np.array([compute_whitening_matrix(row["points"]) for row in simulations])
            whitening[:, 0, 0] = math.inf
            surrogate = SurrogateLikelihood.fit(
                self.row_index, self.survival_times, whitening, simulations
            )
            self.prepared = self.prepared.replace_artifacts(surrogate=surrogate)
            level = sum(np.quantile(row["total"], 0.9) for row in simulations)
            stall_count, best_level = (
                stall_count + 1 if level < best_level + 0.005 * trial_count else 0,
                max(best_level, level),
            )
            max_distance = max(
                _MAX_SEARCH_DISTANCE, self._compute_distances(pilot.coefficients).max()
            )
            pilot = pilots.fit_pilot_estimate(
                self.prepared, pilot, partial(self._is_within_distance, max_distance)
            )
            # A round without gain may have overshot, so allow another if the estimate moved far.
            if stall_count > (
                not self._is_within_distance(_MAX_SEARCH_DISTANCE / 2, pilot.coefficients)
            ):
                break
        return pilot

    def _refine_surrogate(
        self, coefficients: np.ndarray, description: str, simulation_factor: float
    ) -> float:
        """Simulate around the draws, and refit the surrogate to the new and nearby earlier points.

        `simulation_factor` scales the number of simulations. Return the 0.8 quantile over rows of
        the ratio of the residual scales at the new points, before and after refitting.
        """
        draws, point_count = (
            self._compute_linear_values(coefficients),
            max(3 * self.term_count + 30, _MIN_POINTS),
        )
        centre = draws.mean(axis=1, keepdims=True)
        deviations = self._scale_deviations(draws - centre)
        # A random mixture of the draws is normal, with their covariance.
        noise = (
            self.rng.standard_normal((point_count, draws.shape[1]))
            @ deviations
            / math.sqrt(draws.shape[1])
        )
        indices = np.resize(self.rng.permutation(draws.shape[1]), point_count)
        design_points = self._add_design_noise(
            centre + _INFLATION * deviations[:, indices] + _JITTER * noise
        )
        self.design_points = design_points
        new_rows = self._simulate_rows(
            design_points,
            [max(int(simulation_factor * n), 100) for n in self.simulation_counts],
            description,
        )

        previous_scales = self._compute_residual_scales(new_rows)
        whitening, pooled = (
            np.array([compute_whitening_matrix(row["points"]) for row in new_rows]),
            [],
        )
        for matrix, new, old in zip(
            whitening, new_rows, self.pooled_simulations or new_rows, strict=True
        ):
            matrix[0, 0] = max(
                compute_whitened_distance(matrix, new["points"]).max(),
                math.sqrt(len(self.names)) + 2,
            )
            is_near = (compute_whitened_distance(matrix, old["points"]) < matrix[0, 0]) & (
                old is not new
            )
            pooled.append({key: np.concatenate([new[key], old[key][is_near]]) for key in new})
        self.pooled_simulations = pooled
        surrogate = SurrogateLikelihood.fit(self.row_index, self.survival_times, whitening, pooled)
        self.prepared = self.prepared.replace_artifacts(surrogate=surrogate)
        return float(np.quantile(previous_scales / self._compute_residual_scales(new_rows), 0.8))

    def _compute_residual_scales(self, simulations: RowSimulations) -> np.ndarray:
        """Return, by row, the robust SD of the surrogate's error in the summed log-density."""
        surrogate, scales = self._get_surrogate(), []
        for row, trials in zip(simulations, self.row_trial_indices, strict=True):
            residuals = (surrogate.evaluate(trials, row["points"]) - row["logs"][:, 0]).clip(-3, 3)
            scales.append(stats.median_abs_deviation(residuals.sum(axis=1), scale="normal"))
        return np.hypot(scales, 0.3)  # Errors below this do not matter.

    def _build_model(
        self, priors: Mapping[str, Any], pilot: PilotEstimate
    ) -> tuple[Any, PilotEstimate]:
        """Update `pilot` for the current surrogate, and return the model and the new estimate."""
        pilot = pilots.fit_pilot_estimate(self.prepared, pilot)
        return build_hierarchical_model(self.prepared, priors, pilot), pilot

    def _estimate_monte_carlo_error(self, coefficients: np.ndarray) -> float:
        """Return the largest bootstrap error of a group coefficient's mean, in posterior SDs."""
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        draws = flat[:: max(len(flat) // _REWEIGHTED_DRAWS, 1)]
        group = stats.zscore(draws[:, : self.prepared.layout.group_size])
        base, shifts = compute_log_likelihood(self.prepared, draws).sum(axis=1), []
        for _ in range(_BOOTSTRAP_COUNT):
            indices = (
                self.rng.integers(n, size=n)
                for n in (len(x["points"]) for x in self.pooled_simulations)
            )
            resampled = [
                {k: x[p] for k, x in row.items()}
                for row, p in zip(self.pooled_simulations, indices, strict=True)
            ]
            whitening = self._get_surrogate().whitening_matrices
            surrogate = SurrogateLikelihood.fit(
                self.row_index, self.survival_times, whitening, resampled
            )
            replicate = self.prepared.replace_artifacts(surrogate=surrogate)
            change = compute_log_likelihood(replicate, draws).sum(axis=1) - base
            weights = np.exp(np.minimum(change - np.median(change), _MAX_LOG_WEIGHT))
            shifts.append(np.average(group, axis=0, weights=weights))
        return float(np.sqrt(np.mean(np.square(shifts), axis=0)).max())

    def _add_diagnostics(self, posterior: Posterior, is_covered: bool) -> Posterior:
        """Return `posterior` with its Monte Carlo error, and messages on noise and coverage."""
        error = self._estimate_monte_carlo_error(posterior.coefficients)
        total = sum(int(row["simulations"].sum()) for row in self.pooled_simulations)
        method = self.prepared.specification.likelihood
        assert isinstance(method, SimulatedMethod)
        note = (
            f"The {method.name.upper()} likelihood pools at least {total:,} "
            f"simulated trials. Its Monte Carlo error in a group estimate is at most {error:.2f} "
            "posterior SDs."
        )
        problems = []
        if error > _WARNING_ERROR:
            remedy = method.describe_noise_remedy(max(self.simulation_counts))
            problems.append(
                f"Simulation noise is large relative to the posterior's width. {remedy}"
            )
        if not is_covered:
            problems.append(
                "The posterior is too wide or curved for the simulations to cover, so it "
                "may be wrong. Try tighter priors, or fix a weakly identified parameter."
            )
        posterior.idata["posterior"].attrs["monte_carlo_error"] = error
        return replace(posterior, notes=(note,), problems=tuple(problems))
