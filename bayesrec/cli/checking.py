"""The commands evaluate, check-intervals and report."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import bayesrec
from bayesrec.cli import inputs, logs, models
from bayesrec.cli.fitting import Source
from bayesrec.cli.messages import note
from bayesrec.cli.options import (
    Count,
    Intervals,
    LikeThreshold,
    Modelling,
    Offering,
    Output,
    Policy,
    RatingsOrFit,
    Reading,
    Running,
    TestFile,
    Titles,
    option,
)
from bayesrec.cli.output import show
from bayesrec.cli.ratings import require_policy
from bayesrec.errors import InputError


@dataclass(frozen=True)
class HoldingOut:
    """Which ratings test a fit."""

    test: TestFile = None
    test_size: Annotated[
        float | None, option("Without --test, the share of FILE to hold out; 0.2 by default.", "SHARE")
    ] = None
    split: Annotated[
        Literal["rating", "per_user", "time", "user", "item"] | None,
        option("What to hold out: rating (the default), per_user, time, user or item.", "UNIT"),
    ] = None
    at: Annotated[
        str | None,
        option("For a log, hold out from a date, a last period such as 14D, or each user's last.", "WHEN"),
    ] = None

    def require_suited(self, source: Source) -> None:
        """Refuse the options of ratings for a log, and the other way round."""
        if source.is_log and (self.test_size is not None or self.split is not None):
            raise InputError("--test-size and --split divide ratings. Divide a log with --at.")
        if self.at is not None and (not source.is_log or self.test or source.saved):
            raise InputError(
                "--at divides a log of events, so it can't go with ratings, --test or a saved fit."
            )

    def apart(self, source: Source, reading: Reading, seed: int | None) -> tuple[Source, Any]:
        """Return what to fit, and the test data: none for a saved fit that is given none."""
        self.require_suited(source)
        if source.is_log and self.test is not None:
            return source, logs.events_in(self.test, reading)
        if source.is_log and source.saved is None:
            from bayesrec.data.event_splits import windows
            from bayesrec.evaluation.picks import default_split

            earlier, later = next(windows(source.ratings, 1, self.at or default_split(source.model)))
            note(f"Holding out {len(later):,} of {len(source.ratings):,} events to test on.")
            return dataclasses.replace(source, ratings=earlier), later
        if self.test is None and source.saved is None:
            share = 0.2 if self.test_size is None else self.test_size
            train, test = source.ratings.split(share, self.split or "rating", seed or 0)
            note(f"Holding out {len(test):,} of {len(source.ratings):,} ratings to test on.")
            return dataclasses.replace(source, ratings=train), test
        if self.test_size is not None or self.split is not None:
            raise InputError(
                "--test-size and --split divide a ratings file, so they can't go with --test or a saved fit."
            )
        if self.test is None:
            return source, None
        return source, inputs.ratings_in(self.test, reading, source.ratings)


def evaluate(
    file: RatingsOrFit,
    n: Count = 10,
    by: Policy = "expected",
    like_threshold: LikeThreshold = None,
    ranking: Annotated[bool, option("Score top-N lists too. It is faster without.")] = True,
    among: Annotated[
        Literal["catalogue", "test"],
        option("Rank the whole catalogue, or each user's test items.", "catalogue|test"),
    ] = "catalogue",
    folds: Annotated[int | None, option("Cross-validate with this many folds.", "K", min=2)] = None,
    candidates: Annotated[Path | None, option("For a log, the only items to rank.", "FILE")] = None,
    lists: Annotated[Path | None, option("For a log, lists from elsewhere to score too.", "FILE")] = None,
    *,
    holding_out: HoldingOut,
    output: Output,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Score a model on held-out ratings or events, beside baselines."""
    require_policy(by)
    source = Source.opened(file, reading, modelling, running)
    scoring: dict[str, Any] = {
        "n": n,
        "by": by,
        "ranking": ranking,
        "like_threshold": like_threshold,
        "among": among,
    }
    legend = "se: standard error, clustered by user.\ncoverage_50 and coverage_90 should be near 0.5 and 0.9."
    if source.is_log:
        legend = "se: standard error, clustered by user.\npromised_hits should be near the recall."
    scoring |= inputs.offered_in(Offering(candidates), reading.encoding)
    scoring |= {} if lists is None else {"lists": lists}
    if folds is not None:
        holding_out.require_suited(source)
        if candidates or lists:
            raise InputError("--candidates and --lists are for one split, so they can't go with --folds.")
        if source.saved is not None or holding_out.test or holding_out.test_size or modelling.checkpoint:
            raise InputError(
                "--folds divides a ratings file and fits each part, so it can't go with a saved fit, --test, "
                "--test-size or --checkpoint."
            )
        note(f"Fitting {folds} folds of {len(source.ratings):,} {'events' if source.is_log else 'ratings'}.")
        with models.connected(running.scheduler) as client:
            keywords = source.keywords | scoring | {"client": client, "progressbar": client is None}
            table = bayesrec.cross_validate(
                source.model,
                source.ratings,
                folds,
                holding_out.at or holding_out.split or "rating",
                **keywords,
            )
        show(table.reset_index(), output, legend, decimals=4)
        return
    source, test = holding_out.apart(source, reading, running.seed)
    if test is None:
        raise InputError(f"{file} is a saved fit. Name data that it has not seen with --test FILE.")
    with source.fitted() as (fit, _, _):
        table = bayesrec.evaluate(fit, test, **scoring, random_seed=running.seed or 0)
        show(table.reset_index(), output, legend, decimals=4)


def check_intervals(
    file: RatingsOrFit,
    *,
    output: Output,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Check whether a fit of half the ratings anticipates the fit of all."""
    source = Source.opened(file, reading, modelling, running)
    if source.is_log:
        raise InputError(
            "check-intervals is for ratings. For a log, see promised_hits in `bayesrec evaluate`."
        )
    if source.saved is not None or modelling.checkpoint:
        raise InputError(
            "check-intervals fits a ratings file twice, so it can't take a saved fit or --checkpoint."
        )
    note(f"Fitting half of {len(source.ratings):,} ratings, and then all of them.")
    with models.connected(running.scheduler) as client:
        keywords = (
            source.keywords | models.on_cluster(source.model.fit, client) | dataclasses.asdict(intervals)
        )
        table = bayesrec.check_intervals(source.model, source.ratings, **keywords)
    legend = f"coverage should be near {table.attrs['ci_prob']:g}. A ratio well above 1 is overconfidence."
    show(table.reset_index(), output, legend, decimals=3)


def report(
    file: RatingsOrFit,
    out: Annotated[
        Path, option("Where to write the page, such as report.html.", "FILE", "--out", "--output", "-o")
    ],
    users: Annotated[
        list[str] | None,
        option("Whose list to show; repeat for several. By default, three examples.", "ID", "--user", "-u"),
    ] = None,
    n: Count = 10,
    by: Policy = "expected",
    *,
    holding_out: HoldingOut,
    titles: Titles,
    intervals: Intervals,
    modelling: Modelling,
    running: Running,
    reading: Reading,
) -> None:
    """Write one HTML page of diagnostics, calibration and lists."""
    require_policy(by)
    source = Source.opened(file, reading, modelling, running)
    source, test = holding_out.apart(source, reading, running.seed)
    names = inputs.titles_in(titles, reading.encoding, reading.id_column)
    with source.fitted() as (fit, _, _):
        shown = inputs.as_in(fit.seen.users, users, "user") if users else None
        bayesrec.write_report(fit, out, test, names, users=shown, n=n, by=by, **dataclasses.asdict(intervals))
        note(f"Wrote the report to {out}.")
