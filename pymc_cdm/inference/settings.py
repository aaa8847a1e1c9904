"""The settings of sampling and execution, which are independent of the model."""

from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike

import numpy as np

SAMPLERS = ("blocked", "nutpie", "smc")
_MCMC_SETTINGS = ("tune", "target_accept", "target_ess")


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that control sampling, validated on construction.

    The sampler chooses `draws`, `tune` and `target_accept` if they are None. A `sampler` of None is
    "blocked".
    """

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    target_ess: int = 1000
    progressbar: bool = True
    executor: Executor | None = None
    checkpoint: str | PathLike | bool = True
    sampler: str | None = None

    @property
    def uses_smc(self) -> bool:
        """Whether the sampler is sequential Monte Carlo."""
        return self.sampler == "smc"

    def __post_init__(self) -> None:
        if self.sampler not in (None, *SAMPLERS):
            raise ValueError(
                f"There is no sampler {self.sampler!r}. The choices are: {', '.join(SAMPLERS)}."
            )
        for name in _MCMC_SETTINGS if self.uses_smc else ():
            if (value := getattr(self, name)) != getattr(Settings, name):
                raise ValueError(
                    f"{name}={value!r} has no effect with sampler='smc'. Omit it. The precision of "
                    "SMC is set by draws, the number of particles, and chains, the number of runs."
                )
        for name, minimum in {
            "draws": 4,
            "tune": 20,
            "chains": 2 if self.uses_smc else 1,
            "cores": 1,
            "target_ess": 400,
        }.items():
            value = getattr(self, name)
            is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if value is not None and not (is_integer and value >= minimum):
                raise ValueError(f"{name} must be a whole number from {minimum} up, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept!r}.")
