"""The settings that `recover` passes to the sampler."""

import pytest

import pymc_cdm as cdm
from pymc_cdm.planning import parameter_recovery


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sampler": "nutpie"}, "nutpie with exact, ESS 400"),
        ({"sampler": "nutpie", "target_ess": 600}, "nutpie with exact, ESS 600"),
        ({"sampler": "smc"}, "smc with abc"),
        ({"sampler": "smc", "target_ess": 600}, "target_ess=600 has no effect"),
        ({"sampler": "gibbs"}, "no sampler 'gibbs'"),
    ],
)
def test_recover_passes_sampler_and_target_ess(options, expected, monkeypatch):
    def raise_settings(prepared, priors, settings, rng):
        method = prepared.specification.likelihood.name
        raise ValueError(f"{settings.sampler} with {method}, ESS {settings.target_ess}")

    monkeypatch.setattr(parameter_recovery, "sample_posterior", raise_settings)
    design = cdm.design(1, 200, cues=[None, 50])
    with pytest.raises(ValueError, match=expected):
        cdm.recover(design, "cue_race", studies=1, cores=1, progressbar=False, **options)
