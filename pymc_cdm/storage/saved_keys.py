"""The keys in a saved fit, each mapped to the Python identifier that it stands for.

The keys (left) are the file format and never change. Renaming an identifier changes only the value
(right). A key that an older file lacks takes the default of its field or parameter.
"""

from pymc_cdm.data.schema import TrialSchema
from pymc_cdm.hierarchy.prior_records import PriorRecord
from pymc_cdm.inference.convergence import Convergence, ParticleConvergence
from pymc_cdm.results.result import FitMetadata

CLASSES: dict[str, type] = {
    "Convergence": Convergence,
    "Layout": TrialSchema,
    "ParticleConvergence": ParticleConvergence,
    "PriorRecord": PriorRecord,
    "Record": FitMetadata,
}

_CONVERGENCE_FIELDS = {
    "r_hat": "r_hat",
    "r_hat_variable": "r_hat_variable",
    "ess_bulk": "ess_bulk",
    "ess_variable": "ess_variable",
    "divergences": "divergences",
    "ess_tail": "ess_tail",
    "ess_tail_variable": "ess_tail_variable",
    "divergence_sources": "divergence_sources",
    "stuck_updates": "stuck_updates",
    "max_depth_fraction": "max_depth_fraction",
    "bfmi": "bfmi",
    "mixed_modes": "mixed_modes",
    "unmixed_modes": "unmixed_modes",
    "emulator_limit": "emulator_limit",
}

FIELDS: dict[type, dict[str, str]] = {
    Convergence: _CONVERGENCE_FIELDS,
    ParticleConvergence: _CONVERGENCE_FIELDS | {"unfinished_runs": "unfinished_runs"},
    TrialSchema: {
        "rt": "rt",
        "response": "response",
        "period": "period",
        "bounds": "bounds",
        "response_sign": "response_sign",
        "is_error": "is_error",
        "targets": "targets",
        "subject": "subject",
        "cue": "cue",
        "seconds_per_unit": "seconds_per_unit",
        "missing": "missing",
        "rt_bounds": "rt_bounds",
        "deadline": "deadline",
        "non_targets": "non_targets",
        "elevation": "elevation",
        "targets_in_non_targets": "targets_in_non_targets",
        "has_omitted_columns": "has_omitted_columns",
    },
    PriorRecord: {"text": "text", "family": "family", "arguments": "arguments"},
    FitMetadata: {
        "seed": "seed",
        "check_seed": "check_seed",
        "tune": "tune",
        "seconds": "seconds",
        "priors": "priors",
        "versions": "versions",
    },
}

SPECIFICATION_KEYWORDS = {
    "model": "model",
    "parameters": "parameters",
    "links": "links",
    "likelihood": "likelihood",
    "formula_grammar": "formula_grammar",
}

# These fields of Trials and Posterior are saved as lists, so the key is the index. Append only.
TRIALS_FIELDS = ("layout", "excluded", "is_numeric_by_column")
POSTERIOR_FIELDS = ("convergence", "notes", "problems")

# The keys of the arrays are in the `to_arrays` methods of FitArtifacts and LikelihoodMethod.
