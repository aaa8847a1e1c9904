"""The JAX back end, against the reference tables and against numba.

test_jax.py runs these in a separate process.
"""

import pkgutil
from dataclasses import replace
from importlib import import_module

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.sampling.jax import get_jaxified_graph

import pymc_cdm as cdm
from benchmarks.spread_accuracy import build_spread_log_density, draw_points
from pymc_cdm import kernels
from pymc_cdm.distributions.processes.cue import CueDrift
from pymc_cdm.kernels.circular import density, spread, start_survival
from pymc_cdm.kernels.core.vectorization import Kernel
from pymc_cdm.kernels.jax import start
from pymc_cdm.kernels.jax.formulas import translate_kernel
from pymc_cdm.kernels.jax.gradients import add_autodiff_partials
from pymc_cdm.kernels.spherical import projected
from pymc_cdm.kernels.two_stage.transform import draw_starts
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.ops.equal_elements import label_equal_elements
from pymc_cdm.ops.kernel_op import apply_kernel
from pymc_cdm.ops.subject_effects import Effects
from tests.support.distributions import assert_matches, read_reference_table
from tests.support.jax_checks import build_jax_function, build_log_likelihood, compute_max_error
from tests.support.studies import simulate_study


def compile_unoptimized(function):
    """Return `function` under `jax.jit` without LLVM optimisation, which compiles faster."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def evaluate_on_both_backends(inputs, value, point):
    """Return `value` and the gradient of its sum, from JAX and from the numba kernels."""
    function = get_jaxified_graph(inputs, [value])

    def compute_value_and_gradient(*point):
        actual, compute_vjp = jax.vjp(lambda *x: function(*x)[0], *point)
        return actual, *compute_vjp(np.ones(actual.shape))

    expected = build_interpreted_function(inputs, [value, *pt.grad(value.sum(), inputs)])(*point)
    return [
        list(map(np.ravel, x))
        for x in (compile_unoptimized(compute_value_and_gradient)(*point), expected)
    ]


@pytest.mark.parametrize(
    ("name", "tolerance", "numba_tolerance"),
    [
        ("circular", 1e-10, 1e-11),
        ("circular_survival", 1e-8, 1e-10),
        ("circular_drift_sd", 1e-10, 1e-11),
        ("circular_start", 1e-4, 1e-10),
        ("circular_ndt_range", 1e-5, 1e-5),
    ],
)
def test_jax_matches_reference_tables_and_numba(name, tolerance, numba_tolerance):
    table = read_reference_table(name)
    inputs = {column: pt.dvector(column) for column in table.columns[:-1]}
    parameters = dict(inputs)
    if "time" in parameters:
        time = parameters.pop("time")
        value = cdm.log_survival(cdm.CircularDiffusion.dist(**parameters, ndt=0), time)
    else:
        observed = pt.stack([parameters.pop("rt"), parameters.pop("response")], axis=-1)
        value = pm.logp(cdm.CircularDiffusion.dist(**parameters), observed)
    actual, expected = evaluate_on_both_backends(
        [*inputs.values()], value, table[list(inputs)].to_numpy().T
    )
    assert_matches(actual[0], table.iloc[:, -1], tolerance)
    assert compute_max_error(actual, expected) < numba_tolerance


def test_race_with_lapse_rt_bounds_and_deadline_needs_no_callback():
    trials = simulate_study("cue_race")
    assert (trials.timed_out & ~trials.cued).any()  # Their cue's decision time is inf − inf.
    vector, value, point = build_log_likelihood(trials, "cue_race", {})
    assert compute_max_error(*evaluate_on_both_backends([vector], value, [point])) < 1e-11
    function = jax.jit(jax.value_and_grad(build_jax_function(vector, value)))
    assert "callback" not in jax.export.export(function, platforms=["cuda"])(point).mlir_module()


@pytest.mark.parametrize("has_two_stages", [False, True])
def test_interpolated_limits_match_numba(has_two_stages):
    drift, angles = pt.dscalar(), np.linspace(-3, 3, 40)
    arguments = {"drift": drift, "threshold": 1.4, "ndt": 0.3, "rt_bounds": (0.5, None)}
    arguments |= {"cue_direction": angles, "cued": angles < 2.5, "cue_drift": 0.5}
    dist = (
        cdm.CueTwoStage.dist(**arguments)
        if has_two_stages
        else CueDrift.dist(**arguments, drift_sd=3.0, drift_sd_tangential=0)
    )
    value = pm.logp(dist, np.column_stack([np.linspace(0.5, 2, 40), angles]))
    assert compute_max_error(*evaluate_on_both_backends([drift], value, [2.0])) < 1e-6


@pytest.mark.parametrize("periodic", [True, False])
def test_emulators_match_numba(periodic):
    """Cover a density with shared rows and a row outside the range, and a survival function."""
    drift, width = pt.dvectors("drift", "width")
    row = np.array([0, 1, 0, 0, 2, 0, 1, 0])
    rt = np.array([0.1, 0.3, 0.5, 0.7, 1.0, 1.5, 3.0, np.inf])
    parameters = {"drift": drift[row], "width": width[row], "threshold": 1.3, "lengthscale": 0.3}
    if periodic:
        parameters |= {
            "categories": 4,
            "bias_amplitude": 0.05,
            "bias_phase": drift[0],
            "ndt_range": 0.1,
        }
        dist = cdm.SpatialDiffusion.dist(**parameters, ndt=0.2)
        value = pm.logp(dist, np.column_stack([rt, np.linspace(-3, 4, 8)]))
    else:
        dist = cdm.SpatialDiffusion.dist(**parameters, ndt=0.2, location=1, space=cdm.Line(0, 6))
        value = cdm.log_survival(dist, rt)
    point = np.array([2.0, 4.0, 16.0]), np.array([0.5, 0.3, 0.8])
    actual, expected = evaluate_on_both_backends([drift, width], value, point)
    assert compute_max_error(actual, expected) < 1e-9
    if periodic:  # PyTensor's symbolic gradient uses the Op's partials.
        by_partials = get_jaxified_graph([drift, width], pt.grad(value.sum(), [drift, width]))
        assert compute_max_error(compile_unoptimized(by_partials)(*point), expected[1:]) < 1e-9


def test_start_survival_matches_numba_in_both_regimes():
    rng = np.random.default_rng(0)
    time = np.r_[-1, 0, np.inf, np.exp(rng.uniform(-5, 1.5, 37))]
    start_position = (1 - np.exp(rng.uniform(-4, 0, 40))) * np.exp(1j * rng.uniform(-3, 3, 40))
    start_position[::8] = 0
    point = (
        time,
        rng.normal(0, 6, 40),
        rng.uniform(0.7, 2, 40),
        start_position.real,
        start_position.imag,
    )
    actual, expected = (
        compile_unoptimized(start.log_survival)(*point),
        start_survival.log_survival(*point),
    )
    assert compute_max_error(actual[:1], expected[:1]) < 1e-6
    assert compute_max_error(actual, expected) < 1e-4


def test_start_survival_with_a_variable_drift_matches_numba():
    sd, start_point = pt.dscalar(), {"start_radius": 0.3, "start_direction": 1.0}
    dist = cdm.CircularDiffusion.dist(drift=2, threshold=1.4, ndt=0.3, drift_sd=sd, **start_point)
    value = cdm.log_survival(dist, np.array([0.2, 0.4, 1.5]))
    assert compute_max_error(*evaluate_on_both_backends([sd], value, [0.8])) < 1e-6


def test_start_spread_matches_numba_with_and_without_the_series():
    points = draw_points(np.random.default_rng(0), 24, (0.004, 1), 8)
    points[0, 0] = -1
    series = spread.log_density(*points)
    assert 2 < np.isnan(series[0]).sum() < 12
    np.testing.assert_allclose(
        compile_unoptimized(start.log_spread_density)(*points), series, rtol=1e-6, atol=1e-6
    )
    inputs = pt.dvectors(5)
    results = evaluate_on_both_backends(inputs, build_spread_log_density(*inputs), points)
    assert compute_max_error(*results) < 1e-4


def test_two_stage_start_mixture_matches_draws():
    """With exp(x) as the component, the mixture is a mean over the starts."""
    rng = np.random.default_rng(0)
    cue = np.array([[0.7], [0.2], [1.5]])
    actual = compile_unoptimized(
        start.build_start_mixture(add_autodiff_partials(lambda x, y: x + 2 * y))
    )(*cue)
    x, y = draw_starts(rng, *np.repeat(cue, 200_000, axis=1))
    assert actual[0] == pytest.approx(np.log(np.exp(x + 2 * y).mean()), abs=0.01)


def test_every_vectorised_formula_can_be_traced():
    modules = (x.name for x in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."))
    attributes = (attribute for name in modules for attribute in vars(import_module(name)).values())
    formula_kernels = {
        attribute for attribute in attributes if isinstance(attribute, Kernel) and attribute.formula
    }
    assert len(formula_kernels) > 10
    for kernel in formula_kernels:
        columns = [np.ones(3), *[np.ones(1)] * (len(kernel.arguments) - 1)]
        results = jax.eval_shape(translate_kernel(kernel), *columns)
        assert [x.shape for x in results] == [(3,)] * (len(columns) + 1), kernel.name


def test_projected_plane_kernel_matches_numba_on_edges():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.4, 1.4, (2, 80)).clip(0, 1)
    point = x, y, np.exp(rng.uniform(-1, 5, 80)), *rng.uniform(0, 1, (2, 80)), np.array([0.1])
    actual = compile_unoptimized(translate_kernel(projected.log_on_plane))(*point)
    assert compute_max_error(actual, projected.log_on_plane(*point)) < 1e-10


def test_invalid_parameters_give_minus_infinity():
    threshold = pt.dscalar()
    dist = cdm.CircularDiffusion.dist(drift=1, threshold=threshold, ndt=0.2)
    function = compile_unoptimized(
        build_jax_function(threshold, pm.logp(dist, np.array([0.5, 0.1])))
    )
    assert np.isfinite(function(1.0))
    assert function(-1.0) == -np.inf


def test_subject_effects_gradients_match_numba():
    rng = np.random.default_rng(0)
    inputs, roots = [pt.dmatrix(), pt.dvector(), pt.dmatrix()], rng.normal(size=(3, 4, 2))
    point = rng.normal(size=(3, 4)), rng.uniform(0.1, 2, 4), rng.normal(size=(3, 4))
    u, log_determinant, *_ = Effects()(*inputs, roots @ roots.mT)
    value = pt.sin(u).sum() + log_determinant.sum()
    actual, expected = evaluate_on_both_backends(inputs, value, point)
    op_gradient = compile_unoptimized(get_jaxified_graph(inputs, pt.grad(value, inputs)))(*point)
    assert compute_max_error(actual, expected) < 1e-12
    assert compute_max_error(list(map(np.ravel, op_gradient)), expected[1:]) < 1e-12


def test_kernel_without_formula_warns_of_callback():
    drift = pt.dvector()
    value = apply_kernel(replace(density.log_density, formula=None), 0.5, 0.1, drift, 1.0)
    with pytest.warns(UserWarning, match="circular.density.log_density has no form in JAX"):
        assert (
            compute_max_error(*evaluate_on_both_backends([drift], value, [np.array([1.0, 2.0])]))
            == 0
        )


def test_kde_and_single_precision_raise():
    drift, observed = pt.dscalar(), np.array([[0.5, 0.1]])
    parameters = {"drift": drift, "threshold": 1.3, "ndt": 0.2}
    simulated = cdm.SpatialDiffusion.dist(
        **parameters, width=0.5, lengthscale=0.3, likelihood="kde"
    )
    with pytest.raises(NotImplementedError, match="simulated likelihood"):
        build_jax_function(drift, pm.logp(simulated, observed))
    with jax.enable_x64(False), pytest.raises(ValueError, match="double precision"):
        build_jax_function(drift, pm.logp(cdm.CircularDiffusion.dist(**parameters), observed))(1.0)


@pytest.mark.parametrize("seed", range(5))
def test_elements_with_equal_labels_are_equal_and_others_differ(seed):
    rng = np.random.default_rng(seed)
    table, fixed = pt.dvector(), pt.dmatrix(shape=(3, 2))
    first, second, third = rng.integers(3, size=(3, 60))
    peaks = pt.stack([table[first], pt.exp(table[first]) * second, fixed[third][:, 1]], axis=-1)
    tensor = pt.alloc(peaks[:, seed % 3, None], 60, 2).reshape(pt.constant([120]))
    values = build_interpreted_function([table, fixed], tensor, on_unused_input="ignore")(
        rng.normal(size=3), rng.normal(size=(3, 2))
    )
    labels = label_equal_elements([tensor])
    assert len(set(zip(labels, values, strict=True))) == len(set(labels)) <= 9
    assert label_equal_elements([table]) is None


def test_numpyro_matches_closed_form_posterior():
    """With the drift alone free, on an identity link, the likelihood is normal in the drift."""
    trials = cdm.datasets.simulated(subjects=1, trials=60)
    fixed = {"threshold": 1.2, "ndt": 0.2, "direction": 0, "lapse": 0}
    priors = {"drift": pm.Normal.dist(1, 2)}
    model = cdm.build_model(trials, **fixed, links={"drift": "identity"}, priors=priors)
    options = {"draws": 500, "tune": 200, "chains": 2, "random_seed": 1, "progressbar": False}
    idata = pm.sample(
        model=model,
        nuts_sampler="numpyro",
        initvals=model.start,
        nuts={"chain_method": "vectorized"},
        **options,
    )
    decision_time, error = (trials.observed - [0.2, 0]).T
    precision = decision_time.sum() + 1 / 4
    mean, sd = (1.2 * np.cos(error).sum() + 1 / 4) / precision, precision**-0.5
    draws = idata["posterior"]["drift"]
    assert float(draws.mean()) == pytest.approx(mean, abs=0.2 * sd)
    assert float(draws.std()) == pytest.approx(sd, rel=0.15)
