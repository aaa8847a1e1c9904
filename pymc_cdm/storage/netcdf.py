"""Convert between a fit and the groups of its netCDF file."""

import json
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pymc_cdm.data.trials import Trials
from pymc_cdm.formula.design_matrices import collect_user_objects
from pymc_cdm.formula.namespace import RestrictedNamespace
from pymc_cdm.hierarchy.artifacts import FitArtifacts
from pymc_cdm.hierarchy.builder import OBSERVED
from pymc_cdm.hierarchy.evaluation import build_lazy_log_likelihood
from pymc_cdm.hierarchy.likelihood_methods import restore_likelihood
from pymc_cdm.hierarchy.model_data import ModelData
from pymc_cdm.hierarchy.prepared_model import PreparedModel, prepare_model
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.results.result import Fit, join_added_columns
from pymc_cdm.storage import serialization
from pymc_cdm.storage.container import PACKAGE_GROUP, read_groups, serialize_groups
from pymc_cdm.storage.saved_keys import (
    POSTERIOR_FIELDS,
    SPECIFICATION_KEYWORDS,
    TRIALS_FIELDS,
)
from pymc_cdm.storage.saved_trials import ColumnNames, select_saved_trials, validate_column_names
from pymc_cdm.utils.messages import warn_at_caller


def serialize_fit(fit: Fit, columns: ColumnNames) -> memoryview:
    """Return the content of a file with the draws, the specification and the trials.

    The trials have the columns that the model uses, and `columns`.
    """
    prepared, posterior = fit.prepared, fit.posterior
    specification = prepared.specification
    checksum_values = _compute_checksum_values(prepared.data, posterior.coefficients)
    trials = _select_trials(fit, columns, checksum_values)
    arguments = specification.arguments
    state = specification.likelihood.to_arrays() | prepared.artifacts.to_arrays()
    description = {
        "given": {
            key: arguments[name]
            for key, name in SPECIFICATION_KEYWORDS.items()
            if name in arguments
        },
        "objects": collect_user_objects(specification.designs.values()),
        "trials": [getattr(trials, name) for name in TRIALS_FIELDS],
        "verdict": [getattr(posterior, name) for name in POSTERIOR_FIELDS],
        "record": fit.metadata,
        "state": list(state),
        "has_log_likelihood": "log_likelihood" in fit.idata,
    }
    arrays = {
        "coefficients": posterior.coefficients,
        "table": serialization.serialize_table(trials.table),
        "probe": checksum_values,
    } | {f"state_{i}": np.asarray(x) for i, x in enumerate(state.values())}
    package_group = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(x.ndim)], x) for name, x in arrays.items()},
        attrs={"description": json.dumps(serialization.encode_value(description, ""))},
    )
    groups = {
        name: node.to_dataset()
        for name, node in fit.idata.children.items()
        if name != "log_likelihood"
    }
    return serialize_groups(groups | {PACKAGE_GROUP: package_group})


def load_fit[T: Fit](
    cls: type[T], path: str | PathLike, objects: Mapping[str, Any], priors: Mapping[str, Any]
) -> T:
    """Return the fit saved at `path`, in any format version, as an instance of `cls`.

    Formulas can call only `objects` and the built-in functions. `priors` holds the priors that the
    file could not store. Raise ValueError if the file is corrupt or a formula's values changed.
    """
    groups, version = read_groups(path := Path(path).expanduser())
    package_group = groups.pop(PACKAGE_GROUP)
    try:
        description = _decode_description(package_group, objects, path)
        prepared = _restore_model(package_group, description, version)
        coefficients, checksum_values = (
            package_group[key].to_numpy() for key in ("coefficients", "probe")
        )
    except (KeyError, TypeError, json.JSONDecodeError) as cause:
        raise ValueError(f"{path} is damaged: {cause!r}") from cause
    if prepared.layout.size != coefficients.shape[-1] or not _is_checksum_match(
        _compute_checksum_values(prepared.data, coefficients), checksum_values
    ):
        raise ValueError(
            f"The formulas of {path.name} no longer give the values that were fitted. Check that "
            f"{'each of ' + ', '.join(objects) if objects else 'the file'} is unchanged."
        )
    for name, group in groups.items():
        if "subject" in group.coords:
            groups[name] = group.assign_coords(subject=prepared.layout.subjects)
    if description["has_log_likelihood"]:
        coords = {dim: groups["posterior"][dim] for dim in ("chain", "draw")}
        groups["log_likelihood"] = xr.Dataset(
            {OBSERVED: build_lazy_log_likelihood(prepared, coefficients)},
            coords | {"trial": np.arange(len(prepared.data))},
        )
    posterior = Posterior(
        idata=xr.DataTree.from_dict(groups),
        coefficients=coefficients,
        **dict(zip(POSTERIOR_FIELDS, description["verdict"], strict=False)),
    )
    if version == 1:
        posterior = _convert_emulator_limit(posterior)
    for note in prepared.specification.formula_notes:
        warn_at_caller(note)
    notes = tuple(dict.fromkeys([*posterior.notes, *prepared.specification.formula_notes]))
    return cls(prepared, replace(posterior, notes=notes), description["record"], priors)


def _select_trials(fit: Fit, columns: ColumnNames, checksum_values: np.ndarray) -> Trials:
    """Select the trials' data to save, with unobserved categories only if a formula needs them."""
    all_trials, variables = join_added_columns(fit), fit.specification.covariate_schema.names
    names = [*variables, *validate_column_names(all_trials, columns)]
    trials = select_saved_trials(all_trials, names)
    try:
        new_checksum_values = _compute_checksum_values(
            fit.prepared.prepare_trials(trials), fit.posterior.coefficients
        )
    except Exception:  # For example, I(load > 'low') fails if no trial has the level 'low'.
        new_checksum_values = np.empty(0)
    if _is_checksum_match(new_checksum_values, checksum_values):
        return trials
    return select_saved_trials(all_trials, names, keep_categories=variables)


def _decode_description(
    package_group: xr.Dataset, objects: Mapping[str, Any], path: Path
) -> dict[str, Any]:
    """Decode the JSON description. Raise ValueError if it names an object not in `objects`."""
    encoded = json.loads(package_group.attrs["description"], object_hook=_drop_discarded_count)
    if missing_names := sorted(serialization.find_object_names(encoded) - set(objects)):
        example = ", ".join(f"{name!r}: {name}" for name in missing_names)
        raise ValueError(
            f"{path.name} was fitted with the user-defined {', '.join(missing_names)}, and a saved "
            f"fit contains no code. In Python, call load(path, objects={{{example}}})."
        )
    return serialization.decode_value(encoded, objects)


def _drop_discarded_count(fields: dict[str, Any]) -> dict[str, Any]:
    """Subtract the divergences of discarded chains, which some files of format 2 count."""
    if "discarded_divergences" in fields:
        fields["divergences"] -= fields.pop("discarded_divergences")
    return fields


def _restore_model(
    package_group: xr.Dataset, description: Mapping[str, Any], version: int
) -> PreparedModel:
    """Rebuild the prepared model from the saved trials, arguments and state arrays."""
    trials = Trials(
        table=serialization.deserialize_table(package_group["table"].to_numpy()),
        **dict(zip(TRIALS_FIELDS, description["trials"], strict=False)),
    )
    state = {
        key: package_group[f"state_{i}"].to_numpy() for i, key in enumerate(description["state"])
    }
    saved_arguments = description["given"] | ({"formula_grammar": 1} if version == 1 else {})
    arguments = {SPECIFICATION_KEYWORDS[key]: value for key, value in saved_arguments.items()}
    arguments["likelihood"] = restore_likelihood(arguments.get("likelihood"), state)
    namespace = RestrictedNamespace(description["objects"])
    return prepare_model(
        trials, **arguments, namespace=namespace, artifacts=FitArtifacts.from_arrays(state)
    )


def _convert_emulator_limit(posterior: Posterior) -> Posterior:
    """Move format 1's sentences on the emulator's range from `problems` to `convergence`."""
    prefix = "The posterior presses on the emulator's range"
    limits = [problem for problem in posterior.problems if problem.startswith(prefix)]
    return replace(
        posterior,
        convergence=replace(posterior.convergence, emulator_limit=" ".join(limits) or None),
        problems=tuple(problem for problem in posterior.problems if problem not in limits),
    )


def _compute_checksum_values(data: ModelData, coefficients: np.ndarray) -> np.ndarray:
    """Return each linear predictor on each trial in the first draw, to detect changed formulas."""
    predictors = data.predictors.values()
    return np.array([predictor(coefficients[0, 0]) for predictor in predictors], np.float32)


def _is_checksum_match(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=1e-6)
