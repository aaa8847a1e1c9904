"""Sample the ABC model by independent runs of SMC, and refuse the models that SMC cannot serve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable
from threadpoolctl import threadpool_limits

from pymc_cdm.approximate.parameter_rows import group_rows
from pymc_cdm.hierarchy.builder import OBSERVED, HierarchicalModel
from pymc_cdm.hierarchy.initial_values import build_initial_estimate
from pymc_cdm.hierarchy.likelihood_methods import ABCMethod
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference import smc
from pymc_cdm.inference.convergence import compute_particle_convergence
from pymc_cdm.inference.pilot import build_initialized_model
from pymc_cdm.inference.posterior import Posterior, build_idata
from pymc_cdm.inference.settings import Settings
from pymc_cdm.model_config.registry import MODELS
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.utils.execution import Checkpoint, compute_digest, run_tasks

DEFAULT_DRAWS = 400  # With four runs, R-hat then rarely exceeds its limit by chance.
# Beyond these, runs on normal test models with ABC's noise reach their evaluation limit. A
# hierarchy is harder, because its SDs make the posterior a funnel.
MAX_DIMENSION, MAX_HIERARCHICAL_DIMENSION = 20, 15
# Subject effects are centred if their SD is above about 0.1, and non-centred below. The posterior
# is the same for any value, but without centring a t proposal misses the upper tail of an SD.
_EFFECT_INFORMATION = 100.0
_COMPILE_LOCK = Lock()  # PyTensor changes its global configuration while it builds a function.


def select_smc_likelihood(model_name: str, likelihood: Any) -> str:
    """Return "abc", the `likelihood` that SMC samples. Raise ValueError if it is not available."""
    supported = [name for name, model in MODELS.items() if ABCMethod.name in model.likelihoods]
    if model_name in MODELS and model_name not in supported:
        raise ValueError(
            f"sampler='smc' fits only the models that have an ABC likelihood, "
            f"{' and '.join(supported)}. Omit sampler to fit the {model_name} model."
        )
    if likelihood not in (None, ABCMethod.name):
        description = repr(likelihood) if isinstance(likelihood, str) else type(likelihood).__name__
        raise ValueError(
            f"sampler='smc' requires likelihood='abc', but the likelihood is {description}. Omit "
            "likelihood to fit by ABC-SMC, or omit sampler to keep this likelihood."
        )
    return ABCMethod.name


def check_smc_model(prepared: PreparedModel) -> None:
    """Raise ValueError if the model has too many dimensions, or too few trials per condition."""
    specification, data, layout = prepared.specification, prepared.data, prepared.layout
    sd_count = sum(len(set(x.design.subject.column_terms)) for x in specification.free.values())
    dimension = layout.size + sd_count
    if sd_count and dimension > MAX_HIERARCHICAL_DIMENSION:
        raise ValueError(
            f"sampler='smc' serves a hierarchy of at most {MAX_HIERARCHICAL_DIMENSION} dimensions, "
            f"but this one has {dimension}: group coefficients {layout.group_size}, subject SDs "
            f"{sd_count}, subject effects {layout.size - layout.group_size}. Omit sampler and pass "
            "likelihood='abc', fit one subject at a time, or remove a parameter's subject effects "
            "by adding '+ (0 | subject)' to its formula."
        )
    if dimension > MAX_DIMENSION:
        raise ValueError(
            f"sampler='smc' serves at most {MAX_DIMENSION} coefficients, but this model has "
            f"{dimension}. Omit sampler and pass likelihood='abc', or use fewer coefficients."
        )
    # ABC summarizes trials together if they differ in nothing but angles.
    row_indices = {
        name: predictor.find_distinct_rows()[1]
        for name, predictor in data.predictors.items()
        if not specification.free[name].defaults.is_angle
    }
    specification.likelihood.validate_data(
        np.array([len(rows) for rows in group_rows(row_indices, len(data))])
    )


@dataclass(frozen=True)
class _Target:
    """The graphs of a model's densities at the unconstrained `point`, which a worker can unpickle.

    `is_circular` marks the coordinates in which the densities are periodic.
    """

    point: TensorVariable
    log_prior: TensorVariable
    log_likelihood: TensorVariable
    is_circular: np.ndarray

    def build_densities(self) -> tuple[smc.LogDensity, smc.LogDensity]:
        """Return the log-prior and the log-likelihood as functions, for use on one thread."""
        with _COMPILE_LOCK:
            prior = _build_batch_function(self.point, self.log_prior)
            likelihood = build_interpreted_function([self.point], self.log_likelihood)

        def compute_log_prior(points: np.ndarray) -> np.ndarray:
            # A periodic density is normalized only over one period.
            is_outside = (np.abs(points[:, self.is_circular]) > np.pi).any(axis=1)
            return np.where(is_outside, -np.inf, prior(points))

        return compute_log_prior, lambda points: np.array([likelihood(x) for x in points])


def _build_batch_function(point: TensorVariable, outputs: Any) -> Any:
    """Return a function that evaluates `outputs` at each row of a matrix of values of `point`."""
    points = pt.dmatrix()
    return build_interpreted_function([points], vectorize_graph(outputs, {point: points}))


def _run_chain(
    target: _Target, draws: int, prior_points: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Return the result of one independent run of SMC."""
    # The parameters' bytes seed each simulation, so BLAS must round alike in every process.
    with threadpool_limits(1):
        return smc.run_smc(
            *target.build_densities(), prior_points, draws, np.random.default_rng(seed)
        )


def fit_by_smc(
    prepared: PreparedModel,
    priors: Mapping[str, Any],
    settings: Settings,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None,
) -> tuple[HierarchicalModel, Posterior]:
    """Return the model with the `ABC` variable, and its posterior from `settings.chains` runs."""
    pilot = build_initial_estimate(prepared.specification, prepared.data)
    information = pilot.information + _EFFECT_INFORMATION * np.eye(prepared.layout.effect_count)
    prepared = prepared.replace_artifacts(pilot=replace(pilot, information=information))
    model = build_initialized_model(prepared, priors)
    draw_prior = make_initial_point_fn(model=model, default_strategy="prior")
    example, variables = draw_prior(0), [*model.free_RVs, *model.deterministics]
    outputs = model.replace_rvs_by_values([model.coefficients, *variables])
    [log_prior, log_likelihood, *outputs], point = join_nonshared_inputs(
        example, [model.varlogp, model.datalogp, *outputs], model.value_vars
    )
    is_circular = [x.name.endswith("_circular__") for x in model.value_vars]
    sizes = [example[x.name].size for x in model.value_vars]
    target = _Target(point, log_prior, log_likelihood, np.repeat(is_circular, sizes))
    draws = settings.draws or DEFAULT_DRAWS

    def draw_task(chain_rng: np.random.Generator) -> tuple[np.ndarray, int]:
        seed, *prior_seeds = chain_rng.integers(2**63, size=1 + smc.GENERATION_SIZE).tolist()
        prior_points = [
            np.concatenate([values[x.name].ravel() for x in model.value_vars])
            for values in map(draw_prior, prior_seeds)
        ]
        return np.array(prior_points), seed

    def compute_key(prior_points: np.ndarray, seed: int) -> str:
        # The likelihood depends on targets and cues, which the checkpoint's name may not cover.
        log_likelihoods = target.build_densities()[1](prior_points[:3])
        return compute_digest(prior_points, log_likelihoods, seed, draws)

    with threadpool_limits(1):  # Concurrent threads would otherwise restore each other's limits.
        runs = list(
            run_tasks(
                partial(_run_chain, target, draws),
                map(draw_task, rng.spawn(settings.chains)),
                settings.executor,
                "SMC runs",
                settings.progressbar,
                cores=settings.cores,
                checkpoint=checkpoint,
                key=compute_key,
            )
        )
    points = np.array([run["point"] for run in runs])
    coefficients, *values = (
        x.reshape(len(runs), draws, *x.shape[1:])
        for x in _build_batch_function(point, outputs)(np.concatenate(points))
    )
    stats = xr.Dataset(
        {
            name: ("chain", np.array([run[name] for run in runs]))
            for name in ("weight_ess", "evaluation_count")
        },
        {"chain": range(len(runs)), "draw": range(draws)},
        {"sampler": "smc"},
    )
    idata = build_idata(model, {x.name: y for x, y in zip(variables, values, strict=True)}, stats)
    convergence = compute_particle_convergence(idata, model.specification.free, points)
    return model, Posterior(idata, coefficients, convergence, (_describe_kernel(model, stats),))


def _describe_kernel(model: HierarchicalModel, stats: xr.Dataset) -> str:
    """Return sentences with ABC's summary count, tolerance and number of simulations."""
    op = model[OBSERVED].owner.op
    return (
        f"ABC compared {len(op.simulator.observed)} summaries by a Gaussian kernel with a "
        f"tolerance of {op.tolerance:.2f} SDs of their sampling noise, which widens the intervals "
        f"in proportion. SMC proposed {int(stats['evaluation_count'].sum()):,} particles, and "
        f"each evaluation simulated {op.simulator.replicates} copies of the study."
    )
