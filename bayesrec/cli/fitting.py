"""From the FILE of a command to a fit: opened if it is saved, and otherwise made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from bayesrec.cli import inputs, models
from bayesrec.cli.messages import note
from bayesrec.cli.options import Modelling, Reading, Running

if TYPE_CHECKING:
    from bayesrec.data.ratings import Ratings


class Fitted(NamedTuple):
    """A fit, the Dask client if there is one, and whether Ctrl-C cut the fit short."""

    fit: Any
    client: Any
    interrupted: bool


@dataclass(frozen=True)
class Source:
    """Ratings with either their saved fit or all that it takes to fit them.

    Opening one is quick, so a command can read and check its other inputs before the long part.
    """

    ratings: "Ratings"
    saved: Any
    model: Any
    keywords: dict[str, Any]
    scheduler: str | None

    @classmethod
    def opened(cls, path: Path, reading: Reading, modelling: Modelling, running: Running) -> Self:
        """Open a saved fit, or read ratings and features."""
        from bayesrec.posterior.storage import is_saved_fit

        if is_saved_fit(path):
            fit = models.loaded_fit(path, models.RATING_MODELS, running)
            modelling.refuse_for_saved(path)
            return cls(fit.ratings, fit, fit.model, {}, running.scheduler)
        model = models.chosen_model(modelling.model, models.RATING_MODELS, modelling)
        keywords = models.fit_keywords(model, modelling, running) | inputs.features_in(modelling, reading)
        return cls(inputs.ratings_in(path, reading), None, model, keywords, running.scheduler)

    @contextmanager
    def fitted(self) -> Iterator[Fitted]:
        """Yield the fit. After Ctrl-C it has the finished draws, and the command then ends as interrupted."""
        with models.connected(self.scheduler) as client:
            if self.saved is not None:
                yield Fitted(self.saved, client, False)
                return
            data = self.ratings
            note(
                f"Fitting {len(data):,} ratings by {data.n_users:,} users of {data.n_items:,} items "
                f"({data.scale})."
            )
            fit = self.model.fit(data, **self.keywords, **models.on_cluster(self.model.fit, client))
            interrupted = fit.interrupted
            yield Fitted(fit, client, interrupted)
        if interrupted:
            raise KeyboardInterrupt
