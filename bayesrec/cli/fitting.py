"""From the FILE of a command to a fit: opened if it is saved, and otherwise made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from bayesrec.cli import inputs, logs, models
from bayesrec.cli.messages import note
from bayesrec.cli.options import Modelling, Reading, Running
from bayesrec.errors import InputError


class Fitted(NamedTuple):
    """A fit, the Dask client if there is one, and whether Ctrl-C cut the fit short."""

    fit: Any
    client: Any
    interrupted: bool


@dataclass(frozen=True)
class Source:
    """Ratings, or `Events` for the choice model, with their saved fit or all that it takes to fit them.

    Opening one is quick, so a command can read and check its other inputs before the long part.
    """

    ratings: Any
    saved: Any
    model: Any
    keywords: dict[str, Any]
    scheduler: str | None

    @classmethod
    def opened(cls, path: Path, reading: Reading, modelling: Modelling, running: Running) -> Self:
        """Open a saved fit, or read ratings and features."""
        from bayesrec.posterior.storage import is_saved_fit

        if is_saved_fit(path):
            fit = models.loaded_fit(path, models.RECOMMENDERS, running)
            modelling.refuse_for_saved(path)
            return cls(
                fit.events if hasattr(fit, "events") else fit.ratings, fit, fit.model, {}, running.scheduler
            )
        name = modelling.model or ("choice" if logs.given_options(reading, for_events=True) else None)
        data = None
        if name is None:
            try:
                data = inputs.ratings_in(path, reading)
            except InputError as refusal:
                if not logs.is_log(path, reading, refusal):
                    raise
                name = "choice"
                note(f"{path} has no ratings, so it goes to the choice model: what will each user pick?")
        model = models.chosen_model(name, models.RECOMMENDERS, modelling)
        keywords = models.fit_keywords(model, modelling, running) | inputs.features_in(modelling, reading)
        source = cls(data, None, model, keywords, running.scheduler)
        if source.is_log:
            from bayesrec.data.events import Events

            if modelling.user_features is not None:
                raise InputError("The choice model takes no --user-features. Leave them out.")
            return replace(source, ratings=Events.from_table(logs.events_in(path, reading)))
        for flag in logs.given_options(reading, for_events=True):
            raise InputError(f"{flag} is for a log of events. Leave it out, or pass --model choice.")
        return replace(source, ratings=inputs.ratings_in(path, reading) if data is None else data)

    @property
    def is_log(self) -> bool:
        """Whether the data are events."""
        return type(self.model).__name__ == models.RECOMMENDERS["choice"]

    @property
    def decimals(self) -> int:
        """Digits to show. Probabilities of picks are small."""
        return 4 if self.is_log else 3

    @contextmanager
    def fitted(self) -> Iterator[Fitted]:
        """Yield the fit. After Ctrl-C it has the finished draws, and the command then ends as interrupted."""
        with models.connected(self.scheduler) as client:
            if self.saved is not None:
                yield Fitted(self.saved, client, False)
                return
            data = self.ratings
            sizes = f"{len(data):,} ratings by {len(data.users):,} users of {len(data.items):,} items"
            note(f"Fitting {data}." if self.is_log else f"Fitting {sizes} ({data.scale}).")
            fit = self.model.fit(data, **self.keywords, **models.on_cluster(self.model.fit, client))
            interrupted = fit.interrupted
            yield Fitted(fit, client, interrupted)
        if interrupted:
            raise KeyboardInterrupt
