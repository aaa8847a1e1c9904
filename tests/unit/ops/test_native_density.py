"""Native densities of arbitrary graphs, against PyTensor's values and gradients."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_grad
from scipy import special, stats

from pymc_cdm.kernels.program.arithmetic import ARCTAN2, evaluate_operation
from pymc_cdm.kernels.program.interpreter import encode_runs
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.ops.native import density as density_module
from pymc_cdm.ops.native.density import compile_density
from tests.support.subject_likelihood import evaluate_point

POINT = np.array([0.3, 0.9, 0.45, 0.05, 0.6])
GRAPHS = {
    "arithmetic": lambda x: (x + 2) * x[::-1] / (3 - x) - x**2 + x**0.5 + x ** x[0] + -x,
    "exponentials": lambda x: pt.exp(x) + pt.log(x) + pt.log1p(x) + pt.log1mexp(-2 * x),
    "sigmoids": lambda x: pt.sigmoid(50 * x - 25) + pt.softplus(50 * x - 25),
    "angles": lambda x: pt.sin(9 * x) + pt.cos(9 * x) + pt.arccos(x) + pt.arctan2(x, x[0] - 1),
    "extrema": lambda x: pt.clip(x, 0.2, x[4] + 0.1) + pt.abs(x - 0.5) + x.max() * x.min(),
    "masks": lambda x: pt.switch((x > 0.4) & (x <= 0.6) | ~pt.neq(x, 0.05), x, x[0] ** 2),
    "special_values": lambda x: (
        x * (pt.isinf(pt.exp(1000 * x)) + 2 * pt.isnan(pt.log(disconnected_grad(x) - 0.5)))
    ),
    "constant_mask": lambda x: pt.switch(POINT > 0.4, x, 2.0) * pt.exp(x[1]),
    "joined_constants": lambda x: pt.exp(pt.concatenate([x[:2], [1.5, 2.5], x[4:]])) * x,
    "assignment": lambda x: pt.ones(5)[[3, 0]].set(x[1:3]) * x[[0, 0, 4, 2, 2]],
    "matrices": lambda x: (x[:, None] * x[None, :3]).sum(axis=1) + pt.stack([x, 1 - x]).max(0),
    "detached": lambda x: x * disconnected_grad(x),
    "scalar_op_without_opcode": lambda x: pt.erf(pt.concatenate([x[:4], [0.7]])),
    "priors": lambda x: pm.logp(pm.Beta.dist(2, 8), x) + pm.logp(pm.LogNormal.dist(0, x[0]), x),
    "integer_constants": lambda x: pm.logp(pm.Gamma.dist(4, 3), x),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_program_matches_pytensor(monkeypatch, name):
    monkeypatch.delattr(density_module, "_compile_graph")
    point = pt.tensor(dtype="float64", shape=POINT.shape)
    logp = (GRAPHS[name](point) * np.arange(1.0, 6)).sum()
    expected = build_interpreted_function([point], [logp, pt.grad(logp, point)])(POINT)
    actual = evaluate_point(compile_density(point, logp), 0, POINT)
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-12)


def test_arctan2_matches_numpy_in_every_octant_and_at_special_values():
    special_values = [0.0, -0.0, 1e-300, -1.0, 1.7e308, np.inf, -np.inf, np.nan]
    values = np.r_[np.random.default_rng(0).normal(size=40), special_values]
    operands = np.reshape(np.meshgrid(values, values), (2, -1))
    np.testing.assert_allclose(evaluate_operation(ARCTAN2, operands), np.arctan2(*operands), 1e-15)


def test_op_with_inner_graph_is_inlined(monkeypatch):
    monkeypatch.delattr(density_module, "_compile_graph")
    point = pt.tensor(dtype="float64", shape=POINT.shape)
    value, gradient = evaluate_point(compile_density(point, pt.logsumexp(point)), 0, POINT)
    assert value == pytest.approx(special.logsumexp(POINT), rel=1e-12)
    np.testing.assert_allclose(gradient, special.softmax(POINT), rtol=1e-12)


def test_unselected_branch_does_not_make_gradient_nan():
    point = pt.tensor(dtype="float64", shape=(2,))
    density = compile_density(point, pt.switch(point > 0, pt.sqrt(point), 0.0).sum())
    assert np.hstack(evaluate_point(density, 0, np.array([4.0, -1.0]))).tolist() == [2, 0.25, 0]


@pytest.mark.parametrize("size", [2, None])
def test_failed_parameter_check_gives_minus_infinity(size):
    point = pt.tensor(dtype="float64", shape=(size,))
    density = compile_density(point, pm.logp(pm.Normal.dist(0, point[0]), point[1]))
    value, gradient = evaluate_point(density, -1, np.array([2.0, 1.0]))
    assert value == pytest.approx(stats.norm.logpdf(1, scale=2), rel=1e-12)
    np.testing.assert_allclose(gradient, [-0.375, -0.25], rtol=1e-12)
    assert evaluate_point(density, 0, np.array([-2.0, 1.0]))[0] == -np.inf


def test_unsupported_op_is_compiled_once_for_all_data():
    point, densities = pt.tensor(dtype="float64", shape=POINT.shape), []
    for weights in np.random.default_rng(0).normal(size=(2, 5)):
        densities.append(compile_density(point, (pt.cumsum(point) ** 2 * weights).sum()))
        value, gradient = evaluate_point(densities[-1], 0, POINT)
        assert value == pytest.approx(weights @ POINT.cumsum() ** 2, rel=1e-12)
        np.testing.assert_allclose(gradient, 2 * (weights * POINT.cumsum())[::-1].cumsum()[::-1])
    assert densities[0].address == densities[1].address


def test_runs_end_at_changes_of_chunk_stride_and_storage():
    addresses = np.array([7, 3, 3, 3, 3, 4, 6, 8, -1, -2, -3])
    runs = encode_runs(addresses, np.repeat([0, 1], [4, 7]))
    expected = [[0, 7, 0, 1], [0, 3, 0, 3], [1, 3, 1, 2], [1, 6, 2, 2], [1, -1, 1, 3]]
    assert runs.tolist() == expected
