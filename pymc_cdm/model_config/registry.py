"""The registry `MODELS`, which maps each value of `fit(model=)` to its definition."""

import math
from dataclasses import replace
from typing import Any

from pymc_cdm.data.trial_arrays import TrialArrays
from pymc_cdm.distributions.core.base import DecisionDistribution
from pymc_cdm.distributions.processes.cue import CueDrift, CueMixture, CueRace, CueStart
from pymc_cdm.distributions.processes.cue_two_stage import CueTwoStage
from pymc_cdm.model_config.circular import CIRCULAR, VARIABILITY_PARAMETERS
from pymc_cdm.model_config.definition import ModelDefinition
from pymc_cdm.model_config.parameters import Parameter, get_parameters
from pymc_cdm.model_config.spatial import SPATIAL
from pymc_cdm.model_config.spherical import SPHERICAL


def _get_cue_arguments(trials: TrialArrays) -> dict[str, Any]:
    return {"cue_direction": trials.cue, "cued": trials.cued}


def _build_cue_definition(
    distribution: type[DecisionDistribution],
    *names: str,
    **overrides: Parameter,
) -> ModelDefinition:
    """Return a cue model with the cue parameters `names`, from `PARAMETERS`, and `overrides`."""
    cue_parameters = {
        name: replace(entry, requires_cue=True)
        for name, entry in (get_parameters(*names) | overrides).items()
    }
    parameters = (
        get_parameters("drift", "threshold", "ndt", "direction")
        | cue_parameters
        | get_parameters("lapse", "lapse_rt")
    )
    return ModelDefinition(distribution, parameters, _get_cue_arguments)


def _add_variability(model: ModelDefinition) -> ModelDefinition:
    """Return `model` with the optional across-trial variability parameters."""
    return replace(model, parameters={**model.parameters, **VARIABILITY_PARAMETERS})


_CUE_PROCESS_NAMES = ("cue_drift", "cue_sigma", "cue_threshold")
# If the cue has no separate process, its drift can be zero or negative.
_SIGNED_CUE_DRIFT = Parameter("1/s", "identity", ("Normal", 0, 1.5), 0.5, 0.5)
# In a mixture the processes do not race, so the cue's can be much faster than the stimulus's.
_MIXTURE_CUE_PARAMETERS = {
    "cue_drift": Parameter("1/s", "log", ("LogNormal", 6, 1.2), 0.3, 0.4, minimum=-math.inf),
    "cue_sigma": Parameter("1/sqrt(s)", "log", ("LogNormal", 1.5, 1), 0.3, 0.4),
}

MODELS = {
    "circular": CIRCULAR,
    "cue_race": replace(
        _add_variability(_build_cue_definition(CueRace, *_CUE_PROCESS_NAMES, "attention")),
        likelihoods=("exact", "kde", "abc"),
    ),
    "cue_start": _add_variability(_build_cue_definition(CueStart, "start_radius")),
    "cue_drift": _add_variability(_build_cue_definition(CueDrift, cue_drift=_SIGNED_CUE_DRIFT)),
    "cue_two_stage": _build_cue_definition(
        CueTwoStage, "cue_duration", "early_spread", cue_drift=_SIGNED_CUE_DRIFT
    ),
    "cue_mixture": _build_cue_definition(
        CueMixture, "cue_threshold", "cue_weight", **_MIXTURE_CUE_PARAMETERS
    ),
    "spatial": SPATIAL,
    **SPHERICAL,
}
