"""Describe the model, priors and sampling of a fit as text for a methods section."""

import inspect
import re
from typing import Any

import numpy as np

from pymc_cdm.data import coordinates
from pymc_cdm.distributions.processes.circular import CircularDiffusion
from pymc_cdm.inference.convergence import ParticleConvergence
from pymc_cdm.model_config.parameters import Parameter
from pymc_cdm.results.result import Fit

_SOFTWARE_REFERENCES = {
    "pymc": "Abril-Pla, O., et al. (2023). PyMC: A modern and comprehensive probabilistic "
    "programming framework in Python. PeerJ Computer Science, 9, e1516.",
    "nutpie": "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path "
    "lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593-1623.",
    "blocked": "Yu, Y., & Meng, X.-L. (2011). To center or not to center: That is not the "
    "question. Journal of Computational and Graphical Statistics, 20(3), 531-570.",
    "smc": "Beaumont, M. A., et al. (2009). Adaptive approximate Bayesian computation. "
    "Biometrika, 96, 983-990.",
    "r_hat": "Vehtari, A., et al. (2021). Rank-normalization, folding, and localization: An "
    "improved R-hat for assessing convergence of MCMC. Bayesian Analysis, 16(2).",
    "loo": "Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using "
    "leave-one-out cross-validation and WAIC. Statistics and Computing, 27(5).",
}


def list_model_references(fit: Fit) -> list[str]:
    """Return the references in the distribution's docstring, or else the circular model's."""
    for distribution in (fit.specification.definition.distribution, CircularDiffusion):
        section = (inspect.getdoc(distribution) or "").partition("References\n----------\n")[2]
        if entries := re.split(r"\n(?=[A-Z][\w-]+, [A-Z]\.)", section.strip()) if section else []:
            return [" ".join(entry.split()) for entry in entries]
    return []


def _format_citation(reference: str) -> str:
    """Return an in-text citation, such as "Smith & Corbett, 2019" or "Vehtari et al., 2021"."""
    authors, _, after_authors = reference.partition(" (")
    names = re.findall(r"(?:^|\., (?:& )?)([^,]+),", authors)
    return f"{' & '.join(names) if len(names) < 3 else f'{names[0]} et al.'}, {after_authors[:4]}"


def _get_stats_attributes(fit: Fit) -> dict[Any, Any]:
    return fit.idata["sample_stats"].attrs if "sample_stats" in fit.idata else {}


def _get_sampler_name(fit: Fit) -> str:
    """Return the `sampler` of `fit`. A saved fit that records none used NUTS or SMC."""
    default = "smc" if isinstance(fit.convergence, ParticleConvergence) else "nutpie"
    return _get_stats_attributes(fit).get("sampler", default)


def list_references(fit: Fit, has_comparison: bool) -> list[str]:
    """Return the sorted model and software references; LOO's only if `has_comparison`."""
    keys = ["pymc", _get_sampler_name(fit), "r_hat", *["loo"] * has_comparison]
    software = [_SOFTWARE_REFERENCES[key] for key in keys]
    return sorted([*list_model_references(fit), *software])


def list_settings(fit: Fit) -> list[str]:
    """Return "name = value" for each fixed parameter and each structural setting passed."""
    specification = fit.specification
    arguments, names = specification.parameters, specification.definition.setting_names
    settings = {name: arguments[name] for name in names if name in arguments}
    return [
        *(f"{name} = {value:g}" for name, value in specification.fixed.items()),
        *(f"{name} = {getattr(value, '__name__', value)}" for name, value in settings.items()),
    ]


def build_prior_rows(fit: Fit) -> list[dict[str, str]]:
    """Return a table row for each free parameter, with its formula and the priors it uses."""
    rows = []
    for name, free in fit.specification.free.items():
        group, defaults = free.design.group, free.defaults
        priors = {
            "Typical value": (name, group.has_constant, _format_default_prior(defaults)),
            "Effects": (
                f"{name}_effects",
                len(group) > group.has_constant,
                f"Normal(0, {defaults.effects_sd:g})",
            ),
            "Subject SD": (
                f"{name}_subject_sd",
                len(free.design.subject),
                f"HalfNormal({defaults.subject_sd:g})",
            ),
        }
        row = {
            "Parameter": name,
            "Unit": defaults.unit,
            "Link": free.link.name,
            "Formula": str(free.design),
        }
        for column, (key, is_used, default) in priors.items():
            user_prior = fit.metadata.priors.get(key)
            row[column] = "" if not is_used else default if user_prior is None else user_prior.text
        rows.append(row)
    return rows


def _format_default_prior(parameter: Parameter) -> str:
    """Return the default prior of the population value of `parameter` as text."""
    match parameter.prior:
        case ("Circle", period):
            return f"Uniform on a circle of length {period:.3g}"
        case ("LogNormal", median, log_sd):
            return f"LogNormal(median {median:.3g}, log SD {log_sd:g})"
    family, *arguments = parameter.prior
    return f"{family}({', '.join(f'{number:g}' for number in arguments)})"


def describe_rt_limits(fit: Fit) -> list[str]:
    """Return sentences that describe the RT bounds and the deadline, if there are any."""
    trials, sentences = fit.prepared.data.trials, []

    def format_limit(limit: float | str) -> str:
        is_column = isinstance(limit, str)
        return (
            f"each trial's {limit}"
            if is_column
            else f"{limit:g} {coordinates.get_time_unit(trials)}"
        )

    sides = zip(("from", "up to"), trials.layout.rt_bounds or (), strict=False)
    if phrases := [f"{side} {format_limit(limit)}" for side, limit in sides if limit is not None]:
        sentences.append(
            f"RTs {' '.join(phrases)} were kept, and the likelihood was truncated to match."
        )
    if trials.layout.deadline is not None:
        sentences.append(
            f"The {np.sum(trials.timed_out):,} trials with no response by "
            f"{format_limit(trials.layout.deadline)} were treated as censored."
        )
    return sentences


def _describe_sampling(fit: Fit) -> list[str]:
    """Return sentences on the sampler, the seed and the diagnostics. Some may be empty."""
    sizes, record, convergence = fit.idata["posterior"].sizes, fit.metadata, fit.convergence
    seed = "No random seed was set." if record.seed is None else f"The seed was {record.seed}."
    sampler = _get_sampler_name(fit)
    if sampler == "smc":
        return [
            "We sampled by approximate Bayesian computation with sequential Monte Carlo (ABC-SMC), "
            "in its population Monte Carlo form (Beaumont et al., 2009) with multivariate t "
            f"proposals, in {sizes['chain']} independent runs of {sizes['draw']:,} particles.",
            seed,
            "The largest R-hat (Vehtari et al., 2021) between the runs was "
            f"{convergence.r_hat:.3f}, and the smallest bulk effective sample size, allowing for "
            f"duplicated particles, was {convergence.ess_bulk:,.0f}.",
            "The runs did NOT meet the criteria for convergence." * (not fit.converged),
        ]
    if sampler == "blocked":
        method = (
            "a Metropolis-within-Gibbs sampler that updates each subject's effects by Hamiltonian "
            "Monte Carlo and independence proposals, and the population means and SDs by "
            "interweaved centred and non-centred updates (Yu & Meng, 2011)"
        )
    else:
        version = record.versions["nutpie"]
        method = f"the No-U-Turn sampler (Hoffman & Gelman, 2014) of nutpie {version}"
    tune, ess_tail = _get_stats_attributes(fit).get("tune"), convergence.ess_tail
    warm_up = "" if tune is None else f", each after {tune:,} warm-up iterations,"
    tail = "" if ess_tail is None else f" ({ess_tail:,.0f} in the tails)"
    return [
        f"We drew {sizes['chain']} chain{'s' * (sizes['chain'] > 1)} of {sizes['draw']:,} "
        f"draws{warm_up} with {method}.",
        seed,
        f"The largest R-hat (Vehtari et al., 2021) was {convergence.r_hat:.3f}, the smallest bulk "
        f"effective sample size was {convergence.ess_bulk:,.0f}{tail}, and "
        f"{convergence.divergences} transitions diverged.",
        "The chains did NOT meet the criteria for convergence." * (not fit.converged),
    ]


def format_methods(fit: Fit, has_comparison: bool) -> str:
    """Return the methods paragraph, which mentions LOO only if `has_comparison`."""
    prepared, record, trials = fit.prepared, fit.metadata, fit.prepared.data.trials
    versions, subject_count = record.versions, len(trials.subjects)
    citations = "; ".join(map(_format_citation, list_model_references(fit)))
    excluded = ", ".join(f"{count:,} with {reason}" for reason, count in trials.excluded.items())
    formulas = "; ".join(
        f"{p.link.name}({n}) ~ {p.design}" for n, p in prepared.specification.free.items()
    )
    fixed = ", ".join(list_settings(fit))
    sentences = [
        f"We fitted the {prepared.specification.name.replace('_', ' ')} "
        f"diffusion model ({citations}) to the "
        f"responses and RTs of {len(trials):,} trials from "
        + (f"{subject_count} subjects, hierarchically," if subject_count > 1 else "one subject")
        + f" using pymc_cdm {versions['pymc-cdm']} and PyMC {versions['pymc']}",
        "(Abril-Pla et al., 2023).",
        f"We excluded trials as follows: {excluded}." if excluded else "No trials were excluded.",
        *describe_rt_limits(fit),
        f"The free parameters followed {formulas}.",
        f"In seconds and radians, we fixed {fixed}." if fixed else "",
        "Subject effects were independent and normal on the link scale."
        * bool(prepared.layout.effect_count),
        "Priors were the package's defaults"
        + (f", except for {', '.join(record.priors)}." if record.priors else "."),
        fit.specification.likelihood.describe_method(),
        *_describe_sampling(fit),
        *fit.posterior.notes,
        "Models were compared by leave-one-out cross-validation (Vehtari et al., 2017)."
        * has_comparison,
        "We report posterior means with 95% highest-density intervals.",
    ]
    return " ".join(filter(None, sentences))
