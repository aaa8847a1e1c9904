"""Descriptions of the elements of a model's variables, for messages."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_cdm.formula.design_matrices import CONSTANT


def get_element_labels(variable: xr.DataArray, index: int) -> dict[Any, Any]:
    """Return the label on each dimension after (chain, draw), at a flat `index` of those."""
    positions = np.unravel_index(index, variable.shape[2:])
    return {dim: variable[dim].data[i] for dim, i in zip(variable.dims[2:], positions, strict=True)}


def describe_element(variable: xr.DataArray, index: int) -> str:
    """Return a phrase such as "ndt of subject 15" for an element of a posterior's variable."""
    name, labels = str(variable.name), get_element_labels(variable, index)
    owner = f" of subject {labels.pop('subject')}" if "subject" in labels else ""
    label = "".join(map(str, labels.values()))  # There is at most one other dimension.
    if name == "subject_effects":
        return label.removesuffix(f": {CONSTANT}") + owner
    if name.endswith("_subject_sd"):
        term = f"{name.removesuffix('_subject_sd')}: {label}".removesuffix(f": {CONSTANT}")
        return f"the between-subject SD of {term}"
    if name.endswith("_effects"):
        return f"{name.removesuffix('_effects')}: {label}"
    parameter = name.removesuffix("_typical").removesuffix("_by_subject")
    return parameter + f" ({label})" * bool(label) + owner
