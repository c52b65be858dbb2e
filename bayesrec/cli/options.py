"""Options that several commands share. A dataclass is a group with one heading in the help."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bayesrec.errors import InputError

READING, MODEL, RUNNING, OUTPUT = "Reading files", "Model", "Running", "Output"


def option(
    help: str, metavar: str | None = None, *flags: str, section: str | None = None, **more: Any
) -> Any:
    """Declare an option. Its flag is its parameter's name unless `flags` are given."""
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=section, **more)


def argument(help: str, metavar: str) -> Any:
    """Declare a positional argument."""
    return typer.Argument(help=help, metavar=metavar)


def _column(holding: str, *flags: str) -> Any:
    return option(f"Name or 0-based position of the {holding}.", "COLUMN", *flags, section=READING)


RatingsOrFit = Annotated[
    Path, argument("A file of ratings or events, or a fit saved by `bayesrec fit`.", "FILE")
]
Count = Annotated[int, option("Length of each list.", "N", "-n", min=1)]
Users = Annotated[
    list[str] | None, option("A user; repeat for several. By default, all.", "ID", "--user", "-u")
]
Policy = Annotated[
    str, option("Rank by expected, lower, upper, thompson, like, relevance or most_likely.", "POLICY")
]
LikeThreshold = Annotated[
    float | None, option("The least rating that is a like. By default 3/4 up the scale.", "RATING")
]
Save = Annotated[Path | None, option("Also save the fit.", "FILE")]
TestFile = Annotated[Path | None, option("Held-out data to score the fit on.", "FILE")]
UserColumn = Annotated[str | None, _column("users")]
ItemColumn = Annotated[str | None, _column("items")]
TextColumn = Annotated[str | None, _column("texts")]
LabelColumn = Annotated[str | None, _column("labels")]
PageColumn = Annotated[str | None, _column("ids in PAGES")]
EventColumn = Annotated[str | None, _column("events, such as view or buy")]


@dataclass(frozen=True)
class Files:
    """How to read any file."""

    encoding: Annotated[str, option("Of text files, such as gbk or latin-1.", "NAME", section=READING)] = (
        "utf-8"
    )
    header: Annotated[
        bool | None, option("Whether the first row names the columns. Inferred by default.", section=READING)
    ] = None
    sheet: Annotated[str | None, option("Of a workbook; by default the first.", "NAME", section=READING)] = (
        None
    )
    skip_missing_ids: Annotated[
        bool, option("Leave out rows without a user or item.", None, "--skip-missing-ids", section=READING)
    ] = False


@dataclass(frozen=True)
class Reading(Files):
    """How to read ratings, and the tables of titles and features."""

    user_column: UserColumn = None
    item_column: ItemColumn = None
    rating_column: Annotated[str | None, _column("ratings")] = None
    time_column: Annotated[str | None, _column("times")] = None
    event_column: EventColumn = None
    count_column: Annotated[str | None, _column("counts of events, such as plays")] = None
    order_column: Annotated[str | None, _column("positions in a user's history")] = None
    context_column: Annotated[
        list[str] | None,
        option(
            "A column of context; repeat for several.",
            "COLUMN",
            "--context-column",
            "--context",
            section=READING,
        ),
    ] = None
    weight_column: Annotated[str | None, _column("weights of ratings", "--weight-column", "--weight")] = None
    assigned_column: Annotated[
        str | None, _column("flags of items assigned at random", "--assigned-column", "--assigned")
    ] = None
    no_times: Annotated[bool, option("Ignore times.", None, "--no-times", section=READING)] = False
    levels: Annotated[
        str | None, option("Every rating, as in 1,2,3 or bad,good; or continuous.", "LIST", section=READING)
    ] = None
    missing: Annotated[
        list[str] | None,
        option("A marker of unrated, such as 99; repeat for several.", "VALUE", section=READING),
    ] = None
    duplicates: Annotated[
        str, option("For a repeated pair: latest, first, last, mean or error.", "RULE", section=READING)
    ] = "latest"
    layout: Annotated[str, option("long, users_by_items or items_by_users.", "NAME", section=READING)] = (
        "long"
    )
    id_column: Annotated[str | None, _column("ids in title and feature tables")] = None


@dataclass(frozen=True)
class Titles:
    """Where the items' titles are."""

    items: Annotated[Path | None, option("A table of titles, to show beside item ids.", "FILE")] = None
    title_column: Annotated[str | None, _column("titles in --items")] = None
    items_encoding: Annotated[
        str | None, option("Of --items, if it differs from --encoding.", "NAME", section=READING)
    ] = None


@dataclass(frozen=True)
class Settings:
    """What every model takes."""

    textbook: Annotated[
        bool, option("Use the model's classic formula, exactly.", None, "--textbook", section=MODEL)
    ] = False
    settings: Annotated[
        list[str] | None,
        option(
            "Any argument of the model, as in Python; repeat for several.",
            "KEY=VALUE",
            "--set",
            section=MODEL,
        ),
    ] = None
    alpha: Annotated[float | None, option("Strength of a naive Bayes prior.", "NUMBER", section=MODEL)] = None
    draws: Annotated[int | None, option("Draws to keep in each chain.", "N", section=RUNNING)] = None
    chains: Annotated[int | None, option("Number of chains.", "N", section=RUNNING)] = None

    def refuse_for_saved(self, path: Path) -> None:
        """Refuse options that would be silently ignored, since the fit at `path` is already made."""
        for field in dataclasses.fields(self):
            if getattr(self, field.name) != field.default:
                flag = "set" if field.name == "settings" else field.name.replace("_", "-")
                raise InputError(
                    f"{path} is a saved fit, which --{flag} can't change. Leave it out, or name the data."
                )


@dataclass(frozen=True)
class Modelling(Settings):
    """Which model of ratings to fit, and how."""

    model: Annotated[
        str | None,
        option("factor (the default), naive-bayes, content, or choice for a log.", "NAME", section=MODEL),
    ] = None
    rank: Annotated[int | None, option("Number of factors.", "N", section=MODEL)] = None
    penalty: Annotated[
        float | None, option("Ridge penalty of a textbook factor or content model.", "NUMBER", section=MODEL)
    ] = None
    user_features: Annotated[Path | None, option("A table with a row per user.", "FILE", section=MODEL)] = (
        None
    )
    item_features: Annotated[Path | None, option("A table with a row per item.", "FILE", section=MODEL)] = (
        None
    )
    tune: Annotated[int | None, option("Sweeps to discard at the start.", "N", section=RUNNING)] = None
    thin: Annotated[int | None, option("Sweeps for each kept draw.", "N", section=RUNNING)] = None
    checkpoint: Annotated[
        Path | None, option("Keep the run here; the same command resumes it.", "FOLDER", section=RUNNING)
    ] = None
    checkpoint_every: Annotated[
        float | None, option("Time between checkpoints.", "SECONDS", section=RUNNING)
    ] = None


@dataclass(frozen=True)
class Classifying(Settings):
    """Which classifier to fit."""

    model: Annotated[
        str | None,
        option("text (the default), or categorical for a table of attributes.", "NAME", section=MODEL),
    ] = None


@dataclass(frozen=True)
class Running:
    """Where and with what randomness to work."""

    seed: Annotated[
        int | None,
        option(
            "Of everything random. By default 0, or a saved fit's own.",
            "N",
            "--seed",
            "--random-seed",
            section=RUNNING,
            min=0,
        ),
    ] = None
    cores: Annotated[
        int | None, option("Threads; all by default. It changes no result.", "N", section=RUNNING, min=1)
    ] = None
    scheduler: Annotated[
        str | None, option("Work on the Dask cluster with this scheduler.", "ADDRESS", section=RUNNING)
    ] = None


@dataclass(frozen=True)
class Intervals:
    """Which credible intervals to show."""

    ci_prob: Annotated[float, option("Probability of the intervals.", "P", section=OUTPUT)] = 0.89
    ci_kind: Annotated[
        Literal["eti", "hdi"], option("Equal-tailed or highest-density.", "eti|hdi", section=OUTPUT)
    ] = "eti"

    def __post_init__(self) -> None:
        from bayesrec.posterior.intervals import Interval

        Interval(self.ci_prob, self.ci_kind)  # refuses a bad value before the fit


@dataclass(frozen=True)
class Output:
    """Where results go, and in what form."""

    format: Annotated[
        Literal["table", "csv", "json"] | None,
        option("By default a table, or as --out ends.", "table|csv|json", section=OUTPUT),
    ] = None
    out: Annotated[
        Path | None,
        option(
            "Write to this file, not to standard output.", "FILE", "--out", "--output", "-o", section=OUTPUT
        ),
    ] = None


@dataclass(frozen=True)
class Offering:
    """Which items may be listed."""

    candidates: Annotated[
        Path | None, option("The only items to consider: a list of ids, or user and item pairs.", "FILE")
    ] = None
    exclude: Annotated[Path | None, option("Items to leave out, in the same form.", "FILE")] = None
