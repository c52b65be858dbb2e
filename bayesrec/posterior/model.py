"""Models are frozen descriptions; a run is how one was fitted."""

import dataclasses
import secrets
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayesrec.posterior.display import Described
from bayesrec.runtime.limits import require_count

type Seed = int | np.random.Generator | None


def resolve_seed(random_seed: Seed) -> int:
    """Return a whole number to record and to key streams by: the one given, or a fresh one."""
    if random_seed is None:
        return secrets.randbits(63)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**63))
    return require_count("random_seed", random_seed, minimum=0)


@dataclass(frozen=True)
class Run:
    """Everything besides the model and the data that decides a fit's draws.

    Attributes
    ----------
    draws, chains : int
        Kept draws per chain, and chains.
    seed : int
    tune, thin : int
        Sweeps discarded at the start, and sweeps per kept draw. 0 and 1 for closed forms.
    """

    draws: int
    chains: int
    seed: int
    tune: int = 0
    thin: int = 1

    @classmethod
    def checked(cls, draws: int, chains: int, random_seed: Seed, tune: int = 0, thin: int = 1) -> Self:
        """Build a run from the keywords of a call to ``fit``."""
        return cls(
            require_count("draws", draws),
            require_count("chains", chains),
            resolve_seed(random_seed),
            require_count("tune", tune, minimum=0),
            require_count("thin", thin),
        )

    @property
    def n_sweeps(self) -> int:
        """Sweeps per chain."""
        return self.tune + self.draws * self.thin

    @property
    def total(self) -> int:
        """Draws over all chains. Draw ``chain * draws + d`` is draw d of that chain."""
        return self.chains * self.draws


@dataclass(frozen=True, repr=False)
class Model(Described):
    """Priors and options. Subclasses are ``@dataclass(frozen=True, repr=False)`` and define ``fit``."""

    fit_class: ClassVar[Any]  # what ``fit`` returns, and so what opens its saved files

    def settings(self) -> dict[str, Any]:
        """Return the model's fields as values that JSON can hold."""
        return dataclasses.asdict(self)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Rebuild a model from `settings`."""
        return cls(**settings)

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows. Subclasses spell out their likelihood and priors."""
        return {name: str(value) for name, value in self.settings().items()}
