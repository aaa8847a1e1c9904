"""Run nutpie's NUTS once on the log-density of a hierarchical model."""

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs
from pytensor.graph import clone_replace, rewrite_graph, vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.inference.chains import run_chains
from pymc_cdm.inference.posterior import Posterior, build_posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.ops.compiling import build_interpreted_function, compile_vector_function
from pymc_cdm.utils.execution import Checkpoint

_DEFAULT_TARGET_ACCEPT, _DEFAULT_TUNE, _MIN_DEFAULT_DRAWS = 0.9, 1000, 1000
_EXPANSION_BATCH_SIZE = 100  # In draws, each of which holds a square matrix per subject.


def sample_with_nuts(
    model: HierarchicalModel,
    settings: Settings,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None = None,
) -> Posterior:
    """Sample `model` in one run, which is neither restarted nor extended."""
    compiled, tune = CompiledModel(model), settings.tune or _DEFAULT_TUNE
    chains = run_chains(
        compiled.logp_and_gradient,
        [compiled.find_finite_point(rng) for _ in range(settings.chains)],
        rng,
        settings,
        checkpoint,
        draws=settings.draws or max(_MIN_DEFAULT_DRAWS, settings.target_ess),
        tune=tune,
        target_accept=settings.target_accept or _DEFAULT_TARGET_ACCEPT,
    )
    stats = chains.drop_vars("point").assign_attrs(sampler="nutpie", tune=tune)
    coefficients, sds = compiled.expand_points(chains["point"].data)
    return build_posterior(model, coefficients, sds, stats, settings.cores)


class _CompiledTarget:
    """A log-density and its gradient, which a worker compiles or loads when it unpickles it."""

    def __init__(self, point: TensorVariable, logp: TensorVariable) -> None:
        self._graph = point, logp
        self._function = compile_vector_function(point, [logp, pt.grad(logp, point)])

    def __reduce__(self) -> tuple:
        return _CompiledTarget, self._graph

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            logp, gradient = self._function(point)
        except ZeroDivisionError:  # Numba raises this where a scale has underflowed.
            return -np.inf, np.zeros(len(point))
        return float(logp), gradient


class CompiledModel:
    """A model, compiled for nutpie on one flat vector of unconstrained values."""

    def __init__(self, model: HierarchicalModel) -> None:
        self.model = model
        # Group values start at the pilot's estimate; the SDs and subjects start dispersed.
        jittered = {rv for rv in model.free_RVs if "subject_" in rv.name}
        self._draw_initial_values = make_initial_point_fn(
            model=model, overrides=model.start, jitter_rvs=jittered, return_transformed=True
        )
        [values] = model.replace_rvs_by_values([_join_variables(model)])
        [logp, values], joined = join_nonshared_inputs(
            self._draw_initial_values(0), [model.logp(), values], model.value_vars
        )
        start = self.draw_initial_point(0)
        point, points = pt.dvector(shape=start.shape), pt.dmatrix()
        logp = clone_replace(logp, {joined: point}, rebuild_strict=False)
        logp = rewrite_graph(logp, include=["canonicalize", "stabilize"])
        self.logp_and_gradient = _CompiledTarget(point, logp)
        self._expand = build_interpreted_function(
            [points], vectorize_graph(values, {joined: points})
        )
        self.logp_and_gradient(start)  # Compile now, not in every chain at once.

    def draw_initial_point(self, seed: int) -> np.ndarray:
        """Return a flat, unconstrained initial point, with the subject variables jittered."""
        values = self._draw_initial_values(seed)
        return np.concatenate([values[value.name].ravel() for value in self.model.value_vars])

    def find_finite_point(self, rng: np.random.Generator) -> np.ndarray:
        """Return an initial point with a finite log-density and gradient, or raise ValueError."""
        for seed in rng.integers(2**32, size=200):
            point = self.draw_initial_point(seed)
            logp, gradient = self.logp_and_gradient(point)
            if np.isfinite(logp) and np.isfinite(gradient).all():
                return point
        raise ValueError(
            "No starting point makes every trial possible. Check that the priors allow ndt below "
            "the fastest RT if lapse=0, and that each link keeps its parameter within its range."
        )

    def expand_points(self, points: np.ndarray) -> list[np.ndarray]:
        """Map (chain, draw, coordinate) `points` to the two arrays that `build_posterior` takes."""
        rows = np.concatenate(points)
        parts = [
            self._expand(rows[i : i + _EXPANSION_BATCH_SIZE])
            for i in range(0, len(rows), _EXPANSION_BATCH_SIZE)
        ]
        values = np.concatenate(parts).reshape(*points.shape[:2], -1)
        return np.split(values, [self.model.prepared.layout.size], axis=-1)


def _join_variables(model: HierarchicalModel) -> TensorVariable:
    """Return one vector of the coefficients, with no angle wrapped, followed by the subject SDs."""
    group, sds = [], []
    for name, free in model.specification.free.items():
        if f"{name}_typical" in model:
            group.append(free.link.forward(model[f"{name}_typical"])[None])
        if f"{name}_effects" in model:
            group.append(model[f"{name}_effects"])
        if free.design.subject:
            sds.append(model[f"{name}_subject_sd"])
    effects = [model["subject_effects"].ravel()] if sds else []
    return pt.concatenate([*group, *effects, *sds])
