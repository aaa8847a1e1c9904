"""Comparison of a model's native subject likelihood with its PyTensor graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_cdm.hierarchy.evaluation import apply_surrogate, compute_parameter_values
from pymc_cdm.inference.blocked.likelihood import compile_subject_likelihood
from pymc_cdm.kernels.sampler.native import evaluate_density
from pymc_cdm.ops.compiling import build_interpreted_function


def draw_coefficients(prepared):
    """Return coefficients near the centre of the default priors."""
    coefficients = np.random.default_rng(0).normal(0, 0.05, prepared.layout.size)
    for name, free in prepared.specification.free.items():
        intercept = free.link.forward(free.defaults.central_value)
        coefficients[prepared.layout.group_slices[name].start] += intercept
    return coefficients


def split_coefficients(layout, coefficients):
    """Return each subject's point: the group coefficients, and then its effects."""
    group, effects = np.split(coefficients, [layout.group_size])
    return [np.r_[group, row] for row in effects.reshape(len(layout.subjects), -1)]


def evaluate_point(density, subject, point):
    """Return the value and the gradient, which starts as NaN to show that it is overwritten."""
    gradient = np.full(len(point), np.nan)
    return evaluate_density(density, subject, point, gradient), gradient


def assert_matches_graph(prepared, tolerance=1e-11, coefficients=None):
    """Compare each subject's value, and the total gradient, with `pm.logp` and `pt.grad`."""
    specification, data, layout = prepared.specification, prepared.data, prepared.layout
    coefficients = draw_coefficients(prepared) if coefficients is None else coefficients
    vector = pt.dvector()
    values = compute_parameter_values(specification, data, vector)
    dist = apply_surrogate(prepared, specification.build_distribution(values, data), values)
    logp = pm.logp(dist, data.observed)
    function = build_interpreted_function([vector], [logp, pt.grad(logp.sum(), vector)])
    expected_values, expected_gradient = function(coefficients)
    assert np.isfinite(expected_values).all() and np.isfinite(expected_gradient).all()

    density, points = compile_subject_likelihood(prepared), split_coefficients(layout, coefficients)
    totals, gradients = zip(*(evaluate_point(density, *x) for x in enumerate(points)), strict=True)
    group, effects = np.split(np.array(gradients), [layout.group_size], axis=1)
    np.testing.assert_allclose(totals, np.bincount(data.subject_index, expected_values), tolerance)
    np.testing.assert_allclose(
        np.r_[group.sum(axis=0), effects.ravel()],
        expected_gradient,
        rtol=0,
        atol=100 * tolerance * np.abs(expected_gradient).max(),
    )
