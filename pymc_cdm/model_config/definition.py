"""The base class of model definitions, from which `fit` builds a hierarchical model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_cdm.data.trial_arrays import TrialArrays
from pymc_cdm.data.trials import Trials
from pymc_cdm.distributions.core.base import DecisionDistribution
from pymc_cdm.geometry.angles import compute_mean_direction
from pymc_cdm.model_config.parameters import Parameter


def _get_no_arguments(trials: TrialArrays) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class ModelDefinition:
    """A distribution, its parameters that take formulas, and its other keyword arguments.

    `get_trial_arguments` returns the arguments that are computed from the trials. The first of
    `likelihoods` is the default. `setting_names` lists the arguments that select the model's
    structure, such as `collapse`, and `setting_values` holds those that the user passed.
    """

    distribution: type[DecisionDistribution]
    parameters: Mapping[str, Parameter]
    get_trial_arguments: Callable[[TrialArrays], dict[str, Any]] = _get_no_arguments
    likelihoods: tuple[str, ...] = ("exact",)
    setting_names: tuple[str, ...] = ()
    setting_values: Mapping[str, Any] = field(default_factory=dict)

    def configure_model(
        self, trials: Trials, arguments: Mapping[str, Any]
    ) -> tuple["ModelDefinition", dict[str, Any]]:
        """Return the definition specialised to `trials` and to the settings in `arguments`.

        The second result holds the other `arguments`: a formula or a number for each parameter.
        """
        self.check_space(trials)
        settings = {
            name: arguments[name] for name in self.setting_names if arguments.get(name) is not None
        }
        values = {
            name: value for name, value in arguments.items() if name not in self.setting_names
        }
        return replace(self, setting_values=settings), values

    def resolve_defaults(
        self, trials: Trials, arguments: Mapping[str, Any], is_design: bool
    ) -> dict[str, Any]:
        """Return the parameter defaults that `configure_model` derives from the responses.

        Passing them explicitly gives the same model for every study simulated from `trials`.
        `is_design` is true if `trials` have no responses yet.
        """
        return {}

    def drop_unused_parameters(
        self, setting: str, names: Sequence[str], values: Mapping[str, Any]
    ) -> "ModelDefinition":
        """Return the definition without the parameters `names`, unless `setting` was passed.

        Raise ValueError if `values` specifies a parameter that is dropped.
        """
        if setting in self.setting_values:
            return self
        if passed_names := [name for name in names if name in values]:
            raise ValueError(f"{passed_names[0]} has no effect without {setting}.")
        return replace(
            self,
            parameters={
                name: entry for name, entry in self.parameters.items() if name not in names
            },
        )

    def check_space(self, trials: Trials) -> None:
        """Raise ValueError if the model does not support the response space of `trials`."""
        if not trials.space.periodic:
            raise ValueError(
                f"The responses lie on a {type(trials.space).__name__}, but this model requires a "
                "Circle. Use model='spatial' or a spherical model."
            )

    def build_arguments(self, values: Mapping[str, Any], trials: TrialArrays) -> dict[str, Any]:
        """Return the distribution's keyword arguments, from the `values` of all parameters."""
        return {**values, **self.setting_values, **self.get_trial_arguments(trials)}

    def compute_initial_values(self, trials: Trials, decision_time: float) -> dict[str, float]:
        """Return initial values for a median `decision_time` in seconds, in natural units.

        They give a concentration of drift * threshold = 2, and the mean direction of the responses.
        The result may include parameters that the model does not have.
        """
        threshold = np.sqrt(3 * decision_time)
        return {
            "threshold": threshold,
            "drift": 2 / threshold,
            "swap_drift": 2 / threshold,
            "drift_sd": 0.5 / threshold,
            "drift_sd_tangential": 0.5 / threshold,
            "bias_drift": 0.5 / threshold,
            "collapse_rate": 0.05 * min(threshold, 1.0) / decision_time,
            "direction": float(compute_mean_direction(trials.observed[:, 1])),
        }

    def make_feasible(
        self, initial_values: Mapping[str, float], fixed_values: Mapping[str, float], max_rt: float
    ) -> dict[str, float]:
        """Return `initial_values`, adjusted so that every trial has a positive density.

        `fixed_values` holds the fixed parameters, and `max_rt` is the largest RT in seconds.
        """
        values = dict(initial_values)
        for name in ("ndt", "threshold"):  # A range must be less than twice its parameter.
            values[name] = fixed_values.get(
                name, max(values[name], fixed_values.get(f"{name}_range", 0))
            )
            values[f"{name}_range"] = (
                min(values[name], fixed_values.get(f"guess_{name}", np.inf)) / 4
            )
        return values | {"guess_threshold": values["threshold"]}
