"""The choice between the two samplers that use gradients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.inference.blocked.sampling import sample_by_subject
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.utils.execution import Checkpoint


def run_mcmc(
    model: HierarchicalModel,
    priors: Mapping[str, Any],
    settings: Settings,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None,
) -> Posterior:
    """Sample `model`, which was built with the user's `priors`, with `settings.sampler`."""
    if settings.sampler == "nutpie":
        from pymc_cdm.inference.nuts import sample_with_nuts  # nutpie is slow to import.

        return sample_with_nuts(model, settings, rng, checkpoint)
    return sample_by_subject(model, priors, settings, rng, checkpoint)
