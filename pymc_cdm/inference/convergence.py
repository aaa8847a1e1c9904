"""Convergence diagnostics of a posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_cdm.geometry.angles import compute_mean_direction, wrap_angles
from pymc_cdm.hierarchy.element_labels import describe_element, get_element_labels
from pymc_cdm.hierarchy.specification import FreeParameter
from pymc_cdm.inference.modes import compute_duplicate_ess, find_mode_pairs
from pymc_cdm.kernels.mixing import Mixing, compute_mixing

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
MAX_DEPTH_FRACTION = 0.05  # As in PyMC.
STUCK_DRAW_COUNT = 100
_MAX_LISTED_ITEMS = 5
_GROUP_LABEL = "the population parameters"


@dataclass(frozen=True)
class Convergence:
    """The worst diagnostics over every element of a posterior, including each subject's effects.

    Attributes
    ----------
    r_hat, ess_bulk, ess_tail : float
        The largest R-hat, and the smallest bulk ESS and tail ESS. ``ess_tail`` is None for a fit
        that was saved without it.
    r_hat_variable, ess_variable, ess_tail_variable : str
        The elements that have those values, such as "ndt of subject 15".
    divergences : int
        The number of draws after warm-up with a divergent transition.
    divergence_sources : tuple of str
        The number of those draws for each subject and for the population, if the sampler updates
        them separately.
    stuck_updates : tuple of str
        Each subject, or the population, without an accepted update in 100 consecutive draws.
    max_depth_fraction : float
        The fraction of the draws of NUTS that reached the maximum tree depth.
    bfmi : tuple of float
        The Bayesian fraction of missing information of each chain of NUTS.
    mixed_modes, unmixed_modes : tuple of str
        A description of each subject whose posterior has two modes, according to whether the
        chains mix between the modes.
    emulator_limit : str or None
        If the emulator's range limits the posterior, a message with the quantities and ranges.
    """

    r_hat: float
    r_hat_variable: str
    ess_bulk: float
    ess_variable: str
    divergences: int = 0
    ess_tail: float | None = None
    ess_tail_variable: str = ""
    divergence_sources: tuple[str, ...] = ()
    stuck_updates: tuple[str, ...] = ()
    max_depth_fraction: float = 0.0
    bfmi: tuple[float, ...] = ()
    mixed_modes: tuple[str, ...] = ()
    unmixed_modes: tuple[str, ...] = ()
    emulator_limit: str | None = None

    @property
    def has_mixed(self) -> bool:
        """Whether R-hat, bulk ESS and tail ESS are within their limits."""
        return not self._list_mixing_failures()

    @property
    def converged(self) -> bool:
        """Whether the draws have mixed, without a failure of the sampler or an emulator's limit."""
        return self.has_mixed and not self._list_sampler_failures() and not self.emulator_limit

    def _list_mixing_failures(self) -> list[str]:
        """Return a clause for each of R-hat, bulk ESS and tail ESS that is outside its limit."""
        failures = []
        if not self.r_hat <= MAX_R_HAT:
            failures.append(
                f"R-hat is {self.r_hat:.3f} for {self.r_hat_variable} (limit {MAX_R_HAT})"
            )
        for kind, ess, variable in [
            ("bulk", self.ess_bulk, self.ess_variable),
            ("tail", self.ess_tail, self.ess_tail_variable),
        ]:
            if ess is not None and not ess >= MIN_ESS:
                failures.append(
                    f"{kind} ESS is {ess:.0f} for {variable} (at least {MIN_ESS} is needed)"
                )
        return failures

    def _list_sampler_failures(self) -> list[str]:
        """Return a clause for each failed check of the sampler's statistics."""
        failures = []
        if self.divergences:
            failures.append(
                f"{self.divergences} transition{'s' * (self.divergences > 1)} diverged"
                + f" ({_join_items(self.divergence_sources)})" * bool(self.divergence_sources)
            )
        if self.stuck_updates:
            failures.append(
                f"no update was accepted in {STUCK_DRAW_COUNT} or more consecutive draws for "
                + _join_items(self.stuck_updates)
            )
        if self.max_depth_fraction > MAX_DEPTH_FRACTION:
            failures.append(f"{self._describe_depth()} (limit {MAX_DEPTH_FRACTION:.0%})")
        if chains := [f"{x:.2f} in chain {i}" for i, x in enumerate(self.bfmi) if x < MIN_BFMI]:
            failures.append(f"BFMI is {_join_items(chains)} (at least {MIN_BFMI} is needed)")
        return failures

    def _describe_depth(self) -> str:
        return f"{100 * self.max_depth_fraction:.2g}% of the draws reached the maximum tree depth"

    def _describe_ess(self) -> str:
        tail = "" if self.ess_tail is None else f", smallest tail ESS {self.ess_tail:.0f}"
        return f"smallest bulk ESS {self.ess_bulk:.0f}{tail}"

    def _describe_success(self) -> str:
        depth = f", {self._describe_depth()}" * bool(self.max_depth_fraction)
        return f"largest R-hat {self.r_hat:.3f}, {self._describe_ess()}, no divergences{depth}"

    def _get_remedy(self) -> str:
        if not self.has_mixed:
            return "more draws"
        return "a higher target_accept" if self.divergences or self.stuck_updates else "more tune"

    def __str__(self) -> str:
        mode_sentences = [
            f"The chains {verb} between two modes of {_join_items(modes, '; and of ')}."
            for verb, modes in [("do not mix", self.unmixed_modes), ("mix", self.mixed_modes)]
            if modes
        ]
        if self.converged:
            return " ".join([f"Converged: {self._describe_success()}.", *mode_sentences])
        failures = [*self._list_mixing_failures(), *self._list_sampler_failures()]
        if self.emulator_limit:
            failures.insert(0, "the draws are not from the model's posterior")
        return " ".join(
            [
                f"The fit has NOT converged: {'; '.join(failures)}.",
                *mode_sentences,
                "Do not report these estimates.",
                self.emulator_limit
                or f"Try {self._get_remedy()}, tighter priors or a simpler model.",
            ]
        )


@dataclass(frozen=True)
class ParticleConvergence(Convergence):
    """The diagnostics of independent runs of SMC, whose `divergences` are always 0.

    `r_hat` compares the runs, and each ESS is at most the ESS that duplicated particles allow.

    Attributes
    ----------
    unfinished_runs : int
        The number of runs that reached their evaluation limit. Their weights are too uneven for
        the ESS to be reliable, so any such run fails the diagnostics.
    """

    unfinished_runs: int = 0

    def _list_sampler_failures(self) -> list[str]:
        failure = f"{self.unfinished_runs} SMC run(s) reached the evaluation limit"
        return [failure] if self.unfinished_runs else []

    def _describe_success(self) -> str:
        return (
            f"largest R-hat between the SMC runs {self.r_hat:.3f}, {self._describe_ess()}, "
            "allowing for duplicated particles"
        )

    def _get_remedy(self) -> str:
        return "likelihood='abc' without sampler" if self.unfinished_runs else "more draws"


def compute_convergence(
    idata: xr.DataTree, parameters: Mapping[str, FreeParameter], cores: int | None = None
) -> Convergence:
    """Compute the diagnostics of the chains in `idata`, which has these free `parameters`."""
    stats = idata["sample_stats"].to_dataset()
    divergence_counts = {
        label: count
        for label, is_diverging in _split_by_block(stats, "diverging").items()
        if (count := int(is_diverging.sum()))
    }
    return Convergence(
        **_diagnose_draws(idata, parameters, cores),
        divergences=int(stats["diverging"].sum()),
        divergence_sources=tuple(
            f"{count} for {label}"
            for label, count in sorted(divergence_counts.items(), key=lambda item: -item[1])
        ),
        stuck_updates=tuple(
            label
            for label, is_accepted in _split_by_block(stats, "accepted").items()
            if any(_count_longest_rejection(chain) >= STUCK_DRAW_COUNT for chain in is_accepted)
        ),
        max_depth_fraction=float(np.mean(stats.get("maxdepth_reached", 0))),
        bfmi=_compute_bfmi(stats["energy"].data) if "energy" in stats else (),
    )


def compute_particle_convergence(
    idata: xr.DataTree, parameters: Mapping[str, FreeParameter], points: np.ndarray
) -> ParticleConvergence:
    """Compute the diagnostics of the SMC runs in `idata`, given their (chain, draw, axis) `points`.

    An ESS from autocorrelations misses duplicates that are not adjacent, so it is capped.
    """
    convergence = ParticleConvergence(
        **_diagnose_draws(idata, parameters),
        unfinished_runs=int((idata["sample_stats"]["weight_ess"] < points.shape[1]).sum()),
    )
    max_ess = compute_duplicate_ess(np.concatenate(points))
    if max_ess < convergence.ess_bulk:
        convergence = replace(convergence, ess_bulk=max_ess, ess_variable="every variable")
    if max_ess < (convergence.ess_tail or 0):
        convergence = replace(convergence, ess_tail=max_ess, ess_tail_variable="every variable")
    return convergence


def _join_items(items: Sequence[str], separator: str = ", ") -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    omission = [f"{omitted_count} more"] * (omitted_count > 0)
    return separator.join([*items[:_MAX_LISTED_ITEMS], *omission])


def _split_by_block(stats: xr.Dataset, name: str) -> dict[str, np.ndarray]:
    """Return the (chain, draw) statistic `name` of the population and of each subject, by label."""
    blocks = {_GROUP_LABEL: stats[f"group_{name}"].data} if f"group_{name}" in stats else {}
    if (variable := stats.get(f"subject_{name}")) is not None:
        labels = (f"subject {subject}" for subject in stats["subject"].data)
        blocks |= dict(zip(labels, variable.transpose("subject", ...).data, strict=True))
    return blocks


def _count_longest_rejection(is_accepted: np.ndarray) -> int:
    """Return the length of the longest run of False."""
    return int(np.diff(np.flatnonzero(np.concatenate([[True], is_accepted, [True]]))).max()) - 1


def _compute_bfmi(energy: np.ndarray) -> tuple[float, ...]:
    with np.errstate(all="ignore"):
        return tuple((np.square(np.diff(energy)).mean(1) / energy.var(1, ddof=1)).tolist())


def _flatten_elements(variable: xr.DataArray) -> np.ndarray:
    return variable.data.reshape(*variable.shape[:2], -1)


def _compute_penalised_mixing(draws: np.ndarray, cores: int | None) -> Mixing:
    """Return `compute_mixing`, in which a constant element passes and an undefined one fails."""
    r_hat, ess_bulk, ess_tail = compute_mixing(draws, cores)
    is_undefined = np.isnan(r_hat)
    # A formula can fix an element, as "0 + x" does at x = 0.
    is_constant = (draws[..., is_undefined] == draws[0, 0, is_undefined]).all(axis=(0, 1))
    r_hat[is_undefined] = np.where(is_constant, 1, np.inf)
    ess_bulk[is_undefined] = ess_tail[is_undefined] = np.where(is_constant, np.inf, 0)
    return Mixing(r_hat, ess_bulk, ess_tail)


def _diagnose_draws(
    idata: xr.DataTree, parameters: Mapping[str, FreeParameter], cores: int | None = None
) -> dict[str, Any]:
    """Return the fields of `Convergence` that depend on the draws alone."""
    posterior = idata["posterior"].to_dataset()
    mixing = {
        name: _compute_penalised_mixing(_flatten_elements(variable), cores)
        for name, variable in posterior.items()
    }
    fields = _describe_modes(posterior, parameters, mixing)
    for statistic, label_field, sign in [
        ("r_hat", "r_hat_variable", 1),
        ("ess_bulk", "ess_variable", -1),
        ("ess_tail", "ess_tail_variable", -1),
    ]:
        values = {name: sign * getattr(x, statistic) for name, x in mixing.items()}
        name = list(values)[np.argmax([x.max() for x in values.values()])]
        fields[statistic] = sign * float(values[name].max())
        fields[label_field] = describe_element(posterior[name], values[name].argmax())
    return fields


def _describe_modes(
    posterior: xr.Dataset, parameters: Mapping[str, FreeParameter], mixing: Mapping[Any, Mixing]
) -> dict[str, Any]:
    """Return `mixed_modes` and `unmixed_modes`, with the clearest pair of modes of each subject.

    Modes are sought on the link scale, because the inverse logit of one wide mode has two.
    """
    candidates = []
    for name, free in parameters.items():
        key = f"{name}_by_subject" if f"{name}_by_subject" in posterior else name
        if key not in posterior:
            continue
        values, (r_hat, ess_bulk, ess_tail) = _flatten_elements(posterior[key]), mixing[key]
        is_mixed = (r_hat <= MAX_R_HAT) & (np.minimum(ess_bulk, ess_tail) >= MIN_ESS)
        if free.defaults.is_angle and free.link.name == "identity":
            values = _join_across_period(values, free.defaults.period)
        with np.errstate(divide="ignore"):
            linear_values = free.link.forward(values)
        for pair in find_mode_pairs(linear_values):
            unit = f" {free.defaults.unit}".rstrip()
            modes = " and ".join(
                f"{free.link.inverse(location):.3g}{unit} ({share:.0%} of the draws)"
                for location, share in zip(pair.locations, pair.shares, strict=True)
            )
            subject = get_element_labels(posterior[key], pair.element).get("subject")
            text = f"{describe_element(posterior[key], pair.element)}, at {modes}"
            candidates.append((bool(is_mixed[pair.element]), -pair.z_score, text, subject))
    clearest: dict[Any, tuple[bool, str]] = {}
    for has_mixed, _, text, subject in sorted(candidates, key=lambda item: item[:2]):
        clearest.setdefault(subject, (has_mixed, text))
    return {
        "mixed_modes": tuple(text for has_mixed, text in clearest.values() if has_mixed),
        "unmixed_modes": tuple(text for has_mixed, text in clearest.values() if not has_mixed),
    }


def _join_across_period(angles: np.ndarray, period: float) -> np.ndarray:
    """Wrap each element around its mean direction, so that no mode is split at a bound."""
    is_wide = np.ptp(angles, axis=(0, 1)) > period / 2
    radians, joined = angles[..., is_wide] * (2 * np.pi / period), angles.copy()
    centre = compute_mean_direction(radians, axis=(0, 1))
    joined[..., is_wide] = wrap_angles(radians, centre) * (period / (2 * np.pi))
    return joined
