"""The variables that `build_posterior` computes in NumPy, and the diagnostics that name them."""

from dataclasses import replace

import h5py
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from pytensor.graph import clone_replace

import pymc_cdm as cdm
from pymc_cdm.api import Result
from pymc_cdm.hierarchy.builder import build_hierarchical_model
from pymc_cdm.hierarchy.initial_values import build_initial_estimate
from pymc_cdm.hierarchy.prepared_model import prepare_model
from pymc_cdm.inference.posterior import build_posterior
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.report.methods_text import format_methods, list_references
from pymc_cdm.results.result import FitMetadata
from tests.support.chains import draw_autoregressive

SHAPE, DIMS = (4, 1000), ("chain", "draw")
SUBJECTS = [15, 110, 7]


def build_model(priors=None, subject_count=3):
    design = cdm.design(subject_count, 20, {"jitter": [15, 30]})
    trials = cdm.simulate(design, drift=2, threshold=1.2, ndt=0.3, random_seed=1)
    labels = dict(zip(trials.subjects, SUBJECTS, strict=False))
    trials = replace(trials, table=trials.table.assign(subject=trials.table["subject"].map(labels)))
    prepared = prepare_model(trials, "circular", {"drift": "C(jitter)", "direction": "1"}, {}, {})
    pilot = build_initial_estimate(prepared.specification, prepared.data)
    pilot.group[prepared.layout.group_slices["direction"]] = np.pi
    return build_hierarchical_model(prepared, priors or {}, pilot)


class Draws:
    """Independent draws and clean statistics, which a test modifies."""

    def __init__(self, model):
        self.model, self.layout, self.rng = model, model.prepared.layout, np.random.default_rng(0)
        self.sd_names = [x.name for x in model.free_RVs if x.name.endswith("_subject_sd")]
        sd_count = sum(len(model.coords[model.named_vars_to_dims[x][0]]) for x in self.sd_names)
        centre = model.prepared.artifacts.pilot.coefficients
        self.coefficients = self.rng.normal(centre, 0.03, (*SHAPE, self.layout.size))
        self.sds = self.rng.uniform(0.1, 0.2, (*SHAPE, sd_count))
        self.stats = xr.Dataset({"diverging": (DIMS, np.zeros(SHAPE, bool))})
        for name, value in {"diverging": False, "accepted": True}.items():
            self.stats[f"group_{name}"] = DIMS, np.full(SHAPE, value)
            if sd_count:
                self.stats[f"subject_{name}"] = (*DIMS, "subject"), np.full((*SHAPE, 3), value)

    def get_effect(self, subject, name, column=0):
        offset = (
            self.layout.group_size + self.layout.subjects.index(subject) * self.layout.effect_count
        )
        return self.coefficients[..., offset + self.layout.effect_slices[name].start + column]

    def build_posterior(self):
        return build_posterior(self.model, self.coefficients, self.sds, self.stats)

    def build_result(self):
        return Result(self.model.prepared, self.build_posterior(), FitMetadata(1, 1, 0, 0.0), {})


@pytest.fixture(scope="module")
def model():
    return build_model()


@pytest.fixture
def draws(model):
    return Draws(model)


@pytest.mark.parametrize(
    ("prior", "subject_count", "offset", "expected_range"),
    [
        (None, 1, 0, (3, 3.3)),
        (pm.VonMises.dist(3, 1), 3, 0, (-np.pi, np.pi)),
        (pm.Normal.dist(0, 10), 3, 2 * np.pi, (9.2, 9.6)),
    ],
)
def test_variables_match_the_pymc_graph(prior, subject_count, offset, expected_range):
    model = build_model(None if prior is None else {"direction": prior}, subject_count)
    draws = Draws(model)
    draws.coefficients[..., draws.layout.group_slices["direction"]] += offset
    posterior = draws.build_posterior()
    variables = posterior.idata["posterior"].to_dataset()
    assert list(variables) == [x.name for x in [*model.free_RVs, *model.deterministics]]
    typical = variables["direction_typical"]
    assert expected_range[0] <= typical.min() < typical.max() <= expected_range[1]
    inputs = [x.type() for x in model.free_RVs]
    outputs = clone_replace(
        [model.coefficients, *model.deterministics], dict(zip(model.free_RVs, inputs, strict=True))
    )
    evaluate = build_interpreted_function(inputs, outputs, on_unused_input="ignore")
    for index in range(4):
        draw = variables.isel(chain=1, draw=index)
        coefficients, *values = evaluate(*(draw[x.name].data for x in model.free_RVs))
        assert_allclose(posterior.coefficients[1, index], coefficients)
        for variable, expected in zip(model.deterministics, values, strict=True):
            assert_allclose(draw[variable.name], expected)
    sds = [variables[name] for name in draws.sd_names]
    assert_allclose(np.concatenate([draws.sds[..., :0], *sds], axis=2), draws.sds)
    assert posterior.convergence.converged


@pytest.mark.parametrize("chain_count", [1, 4])
def test_independent_draws_converge(draws, chain_count):
    draws.coefficients, draws.sds = (
        x.reshape(chain_count, -1, x.shape[2]) for x in (draws.coefficients, draws.sds)
    )
    draws.stats = xr.Dataset({"diverging": (DIMS, np.zeros(draws.sds.shape[:2], bool))})
    convergence = draws.build_posterior().convergence
    assert convergence.converged
    assert f"tail ESS {convergence.ess_tail:.0f}, no divergences." in str(convergence)
    assert "modes" not in str(convergence)


@pytest.mark.parametrize(
    ("get_values", "expected"),
    [
        (lambda x: x.get_effect(15, "ndt"), "ndt of subject 15"),
        (lambda x: x.get_effect(110, "drift", 1), "drift: jitter[15] of subject 110"),
        (lambda x: x.sds[..., -1], "the between-subject SD of lapse"),
        (lambda x: x.sds[..., 1], "the between-subject SD of drift: C(jitter)"),
        (lambda x: x.coefficients[..., 1], "drift: jitter[15]"),
        (lambda x: x.coefficients[..., 0], "drift"),
    ],
)
def test_failure_names_subject_and_parameter(draws, get_values, expected):
    get_values(draws)[0] += 0.03
    convergence = draws.build_posterior().convergence
    assert not convergence.converged
    assert f"R-hat is {convergence.r_hat:.3f} for {expected} (limit" in str(convergence)


def test_tail_ess_alone_fails(draws):
    for chain in draws.sds[..., -1]:
        chain[[*range(100, 125), *range(700, 725)]] = draws.rng.uniform(0.2, 0.21, 50)
    convergence = draws.build_posterior().convergence
    assert convergence.r_hat < 1.01
    assert convergence.ess_bulk > 400
    assert not convergence.converged
    assert "NOT converged: tail ESS is" in str(convergence)


def test_undefined_element_fails(draws):
    draws.sds[0, 5, -1] = np.nan
    assert "R-hat is inf for the between-subject SD" in str(draws.build_posterior().convergence)


@pytest.mark.parametrize("start", [0, 450, 900])
def test_stuck_updates_are_named(draws, start):
    draws.stats["subject_accepted"][2, start : start + 100, draws.layout.subjects.index(110)] = (
        False
    )
    draws.stats["subject_accepted"][2, start : start + 99, draws.layout.subjects.index(15)] = False
    draws.stats["group_accepted"][3, start : start + 100] = False
    convergence = draws.build_posterior().convergence
    assert not convergence.converged
    assert "consecutive draws for the population parameters, subject 110." in str(convergence)


def test_divergences_are_attributed(draws):
    draws.stats["subject_diverging"][0, :2, draws.layout.subjects.index(7)] = True
    draws.stats["group_diverging"][0, 2] = draws.stats["diverging"][0, :3] = True
    convergence = draws.build_posterior().convergence
    assert not convergence.converged
    expected = "3 transitions diverged (2 for subject 7, 1 for the population parameters)"
    assert expected in str(convergence)


@pytest.mark.parametrize(("count", "is_converged"), [(10, True), (60, False)])
def test_maximum_tree_depth_is_reported(draws, count, is_converged):
    draws.stats["maxdepth_reached"] = DIMS, np.tile(np.arange(1000) < count, (4, 1))
    convergence = draws.build_posterior().convergence
    assert convergence.converged == is_converged
    assert f"{count // 10}% of the draws reached the maximum tree depth" in str(convergence)


def test_low_bfmi_names_the_chain(draws):
    energy = draws.rng.standard_normal(SHAPE)
    energy[2] = draw_autoregressive(draws.rng, (1, 1000), 0.95)
    draws.stats["energy"] = DIMS, energy
    convergence = draws.build_posterior().convergence
    assert_allclose(convergence.bfmi, array_stats.bfmi(energy, 0, 1))
    assert not convergence.converged
    assert f"BFMI is {convergence.bfmi[2]:.2f} in chain 2 (at" in str(convergence)


@pytest.mark.parametrize("is_mixed", [True, False])
def test_two_modes_are_reported_in_natural_units(draws, is_mixed):
    is_low = np.arange(4000) < 1000
    is_low = (draws.rng.permutation(is_low) if is_mixed else is_low).reshape(SHAPE)
    draws.coefficients[..., draws.layout.group_slices["ndt"]] = np.log(0.4)
    draws.get_effect(15, "ndt")[...] = draws.rng.normal(np.log(np.where(is_low, 0.5, 1)), 0.005)
    convergence = draws.build_posterior().convergence
    assert convergence.converged == is_mixed
    assert (
        f"The chains {'mix' if is_mixed else 'do not mix'} between two modes of ndt of subject 15, "
        "at 0.2 s (25% of the draws) and 0.4 s (75% of the draws)."
    ) in str(convergence)


def test_links_and_wrapping_create_no_modes(draws):
    draws.get_effect(15, "lapse")[...] = draws.rng.normal(3, 4, SHAPE)
    draws.get_effect(7, "direction")[...] += 2 * np.pi * draws.rng.integers(2, size=SHAPE)
    assert "modes" not in str(draws.build_posterior().convergence)


def test_statistics_and_verdict_survive_saving(draws, tmp_path):
    draws.stats["subject_accepted"][0, :200, 1] = False
    draws.stats.attrs = {"sampler": "blocked", "tune": 300}
    result = draws.build_result()
    loaded = cdm.load(result.save(tmp_path / "fit.nc"))
    assert loaded.convergence == result.convergence
    xr.testing.assert_identical(loaded.idata["sample_stats"], result.idata["sample_stats"])
    assert loaded.idata["sample_stats"]["subject_accepted"].dtype == bool
    with h5py.File(tmp_path / "fit.nc") as file:
        assert file["sample_stats/subject_accepted"].id.get_storage_size() < 1000


@pytest.mark.parametrize(
    ("attributes", "expected", "reference"),
    [
        ({"sampler": "blocked", "tune": 300}, "300 warm-up iterations, with a Metropolis", "Yu,"),
        ({"sampler": "nutpie", "tune": 1000}, "iterations, with the No-U-Turn", "Hoffman,"),
        ({}, "1,000 draws with the No-U-Turn", "Hoffman,"),
    ],
)
def test_methods_text_describes_the_sampler(draws, attributes, expected, reference):
    draws.stats.attrs = attributes
    result = draws.build_result()
    assert expected in format_methods(result, has_comparison=False)
    authors = {entry.split()[0] for entry in list_references(result, has_comparison=False)}
    assert authors & {"Yu,", "Hoffman,"} == {reference}
