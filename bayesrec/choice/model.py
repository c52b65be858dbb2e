"""The choice model's options."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from bayesrec.choice.counts import Workers
from bayesrec.choice.fit import ChoiceFit
from bayesrec.choice.logit import PRIOR_SD
from bayesrec.choice.plan import NEXT, Plan
from bayesrec.choice.predictor import Predictor
from bayesrec.data.event_splits import period_seconds
from bayesrec.data.events import Events, checked_events
from bayesrec.data.terms import item_terms
from bayesrec.errors import InputError, Keyword
from bayesrec.posterior.model import Model, Run, Seed
from bayesrec.runtime.limits import require_choice, require_memory
from bayesrec.runtime.workers import resolve_cores

if TYPE_CHECKING:
    import pymc as pm

_BYTES_PER_EVENT, _BYTES_PER_ITEM = 300, 8000  # at the peak of a fit


@dataclass(frozen=True, repr=False)
class ChoiceModel(Model):
    """The probability of each item being a user's pick, from a log of clicks, plays or purchases.

    P(user picks item) is proportional to exp(score), over the items that the user may pick. The score weighs
    signals that are counted from the log, and the weights are learnt on picks that the signals did not see.

    Parameters
    ----------
    repeats : bool, optional
        Whether a user may pick an item again, and so whether lists hold seen items. By default, whether at
        least a twentieth of the log's events are repeats.
    horizon : str, optional
        Where events have a time: a pick in this period after the log ends, such as "14D", or each user's
        "next" one. The default comes from the log's span.
    target : str or list of str, optional
        The kinds of event that are picks, such as "purchase". The others then only inform. By default,
        every kind that is not negative.

    Examples
    --------
    >>> fit = bayesrec.ChoiceModel().fit(bayesrec.datasets.simulate_events(), random_seed=0)
    >>> fit.recommend(history=[3, 17], n=5)
    """

    fit_class = ChoiceFit
    repeats: bool | None = None
    horizon: str | None = None
    target: Any = None

    def __post_init__(self) -> None:
        require_choice("repeats", self.repeats, (None, True, False))
        if self.horizon is not None and self.horizon != NEXT:
            if not period_seconds(self.horizon) > 0:
                raise InputError(
                    Keyword("horizon", self.horizon), ' is not a period such as "14D", nor "next".'
                )
            object.__setattr__(self, "horizon", str(self.horizon))
        if self.target is not None:
            kinds = self.target if isinstance(self.target, list | tuple | set) else [self.target]
            object.__setattr__(self, "target", tuple(sorted(map(str, kinds))))

    def fit(
        self,
        events: Any,
        item_features: Any = None,
        *,
        draws: int = 100,
        chains: int = 2,
        cores: int | None = None,
        random_seed: Seed = None,
        client: Any = None,
        progressbar: bool = False,
    ) -> ChoiceFit:
        """Return the posterior.

        Parameters
        ----------
        events : DataFrame, path or Ratings
            Columns ``user, item`` and any of ``time, order, event, count``; see `read_events`.
        item_features : DataFrame or Series, optional
            Labels, numbers or text, indexed by item. Items that only this table has can be listed too.
        draws, chains : int
            Independent draws, in groups for ArviZ.
        cores : int, optional
        random_seed : int, optional
            Decides the draws. ``expected`` is the same for every seed.
        client : dask.distributed.Client, optional
            Counts the signals on its workers.
        progressbar : bool
            Taken for the sake of other models' callers. A fit takes seconds, and shows none.
        """
        run, log, terms = Run.checked(draws, chains, random_seed), checked_events(events), None
        resolve_cores(cores)
        if item_features is not None:
            items, terms = item_terms(item_features, log.items)
            log = replace(log, items=items)
        predictor = self.learnt(log, terms, run, Workers(cores, client))
        return ChoiceFit(model=self, run=run, cores=cores, events=log, predictor=predictor)

    def learnt(self, events: Events, terms: Any, run: Run, workers: Workers) -> Predictor:
        """Settle the options for coded `events`, and learn from them."""
        size = _BYTES_PER_EVENT * len(events) + _BYTES_PER_ITEM * len(events.items)
        require_memory(size, f"A choice model of {events}", "Fit the latest part of the log.")
        return Predictor.learnt(
            Plan.of(events, self.horizon, self.repeats, self.target), events, terms, run, workers
        )

    def to_pymc(self, events: Any, item_features: Any = None) -> "pm.Model":
        """Return the weights' model in PyMC; see `ChoiceFit.to_pymc`."""
        return self.fit(events, item_features, random_seed=0).to_pymc()

    def describe(self) -> dict[str, str]:
        """Return the lines that printing shows."""
        return {
            "likelihood": "multinomial logit over the items that a user may pick",
            "pick": "as the log suggests" if self.horizon is None else self.horizon,
            "repeats": "as in the log" if self.repeats is None else str(self.repeats),
            "weights": f"Normal(a mean for each signal, {PRIOR_SD:g}), Laplace posterior",
            "sampling error": "lognormal, measured on two halves of the users",
        }
