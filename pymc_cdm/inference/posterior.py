"""The draws of a fit, with their diagnostics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_cdm.geometry.angles import wrap_angles
from pymc_cdm.hierarchy.builder import OBSERVED, HierarchicalModel
from pymc_cdm.hierarchy.evaluation import build_lazy_log_likelihood
from pymc_cdm.inference.convergence import Convergence, compute_convergence


@dataclass(frozen=True)
class Posterior:
    """The draws in ArviZ's format, and as `coefficients` of shape (chain, draw, coefficient).

    `notes` and `problems` hold informational and warning messages about an approximate likelihood.
    """

    idata: xr.DataTree
    coefficients: np.ndarray
    convergence: Convergence
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


def build_posterior(
    model: HierarchicalModel,
    coefficients: np.ndarray,
    sds: np.ndarray,
    stats: xr.Dataset,
    cores: int | None = None,
) -> Posterior:
    """Return every variable of `model` at a sampler's draws, with the diagnostics.

    `coefficients` has shape (chain, draw, coefficient), in the order of `CoefficientLayout`. The
    intercept of an angle is that of its prior's variable, which need not be wrapped. `sds` has
    shape (chain, draw, SD), and joins the `<name>_subject_sd` variables in order. `stats` becomes
    `sample_stats`, and needs no coordinates.
    """
    layout, free_parameters = model.prepared.layout, model.specification.free
    coefficients, sd_start, draws = np.array(coefficients, order="C"), 0, {}
    for name, free in free_parameters.items():
        group = coefficients[..., layout.group_slices[name]]
        if free.design.group.has_constant:
            draws[f"{name}_typical"] = typical = free.link.inverse(group[..., 0].copy())
            if name in model.angle_centres:
                group[..., 0] = free.link.forward(wrap_angles(typical, model.angle_centres[name]))
                transform = model.rvs_to_transforms[model[f"{name}_typical"]]
                if transform is not None and transform.name == "circular":
                    draws[f"{name}_typical"] = wrap_angles(typical)
        draws[f"{name}_effects"] = group[..., int(free.design.group.has_constant) :].copy()
        sd_stop = sd_start + len(set(free.design.subject.column_terms))
        draws[f"{name}_subject_sd"], sd_start = sds[..., sd_start:sd_stop].copy(), sd_stop
    draws["subject_effects"] = coefficients[..., layout.group_size :].copy()
    draws |= {name: evaluate(coefficients) for name, evaluate in model.natural_values.items()}
    chain_count, draw_count = coefficients.shape[:2]
    labels = {"chain": range(chain_count), "draw": range(draw_count)}
    idata = build_idata(
        model,
        {x.name: draws[x.name] for x in [*model.free_RVs, *model.deterministics]},
        stats.assign_coords(
            labels | ({"subject": layout.subjects} if "subject" in stats.dims else {})
        ),
        build_lazy_log_likelihood(model.prepared, coefficients),
    )
    return Posterior(idata, coefficients, compute_convergence(idata, free_parameters, cores))


def build_idata(
    model: HierarchicalModel,
    draws: Mapping[str, np.ndarray],
    stats: xr.Dataset,
    log_likelihood: xr.Variable | None = None,
) -> xr.DataTree:
    """Return ArviZ's groups for the (chain, draw, ...) `draws` of the variables of `model`.

    `draws` is by name, and each array is reshaped to its variable's dimensions. `stats` becomes
    `sample_stats`, and gives the labels of the chains and draws.
    """

    def build_dataset(variables: dict[str, Any]) -> xr.Dataset:
        result = xr.Dataset(variables)
        labels = {**model.coords, "chain": stats["chain"].data, "draw": stats["draw"].data}
        return result.assign_coords({dim: list(labels[dim]) for dim in result.dims})

    posterior = {}
    for name, values in draws.items():
        dims = model.named_vars_to_dims.get(name, ())
        shape = *values.shape[:2], *(len(model.coords[dim]) for dim in dims)
        posterior[name] = ("chain", "draw", *dims), values.reshape(shape)
    observed = ("trial", "column"), model.prepared.data.observed.copy()
    groups = {
        "posterior": build_dataset(posterior),
        "sample_stats": stats,
        "observed_data": build_dataset({OBSERVED: observed}),
    }
    if log_likelihood is not None:
        groups["log_likelihood"] = build_dataset({OBSERVED: log_likelihood})
    return xr.DataTree.from_dict(groups)
