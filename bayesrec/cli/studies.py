"""The command run: a study from its recipe, written to a folder or checked against one."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesrec.cli import models
from bayesrec.cli.command import require_output
from bayesrec.cli.messages import note, plain_messages
from bayesrec.cli.options import Output, argument, option
from bayesrec.cli.output import say, show
from bayesrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_RECORDS = ("metrics.json", "manifest.json", "recipe.json")
_FIT, _REPORT = "fit.nc", "report.html"
_ABSENT = "(absent)"


def run(
    recipe: Annotated[Path, argument("A TOML file, such as models/five-movies.toml.", "RECIPE")],
    out: Annotated[Path, option("The study's folder.", "FOLDER", "--out", "--output", "-o")],
    check: Annotated[
        bool, option("Rerun, say what differs from the folder, and write nothing.", None, "--check")
    ] = False,
    changes: Annotated[
        list[str] | None,
        option("Change the recipe, as in fit.draws=20; repeat for several.", "KEY=VALUE", "--set"),
    ] = None,
    cores: Annotated[int | None, option("Threads; all by default. It changes no result.", "N", min=1)] = None,
    scheduler: Annotated[
        str | None, option("Fit on the Dask cluster with this scheduler.", "ADDRESS")
    ] = None,
) -> None:
    """Run a reproducible study from its recipe.

    It writes the fit, metrics.json, manifest.json, recipe.json and, for ratings and events, report.html.
    """
    from bayesrec.cli.protocols import protocol_of
    from bayesrec.cli.recipes import Recipe

    out = out.expanduser()
    with plain_messages(), models.connected(scheduler) as client:
        try:
            study = Recipe.read(recipe, models.parsed_settings(changes))
            model = study.model()
            keywords = study.fit_keywords(model)
            protocol = protocol_of(study, model)
        except InputError as error:
            raise InputError(f"{recipe}: {error}") from error
        if check:
            recorded = _read_records(out)
        else:
            _prepare(out, study.files)

        fit = model.fit(
            *protocol.training,
            **protocol.features,
            **keywords,
            cores=cores,
            **models.on_cluster(model.fit, client),
        )
        if fit.interrupted:
            note("Part of a run is not the study, so nothing was written.")
            raise KeyboardInterrupt
        scores = protocol.score(fit)
        records = dict(zip(_RECORDS, (_by_metric(scores), fit.manifest, study.content), strict=True))
        if check:
            _compare(recorded, json.loads(_as_json(records)), out)
            return
        _write(out, fit, records)
        if protocol.report is not None:
            protocol.report(fit, out / _REPORT)
        show(scores.reset_index(), Output(), f"Wrote the study to {out}.", decimals=4)


def _by_metric(scores: "pd.DataFrame") -> dict[str, Any]:
    return {
        str(metric): {name: value for name, value in row.items() if math.isfinite(value)}
        for metric, row in scores.to_dict("index").items()
    }


def _as_json(record: Any) -> str:
    from bayesrec.posterior.storage import to_json

    return to_json(record, indent=2) + "\n"


def _prepare(out: Path, inputs: list[Path]) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder {out}: {error.strerror}.") from error
    for name in (*_RECORDS, _FIT, _REPORT):
        require_output(out / name, inputs)


def _write(out: Path, fit: Any, records: dict[str, Any]) -> None:
    from bayesrec.posterior.storage import replacing

    fit.save(out / _FIT)
    for name, record in records.items():
        with replacing(out / name) as scratch:
            scratch.write_bytes(_as_json(record).encode())


def _read_records(out: Path) -> dict[str, Any]:
    records = {}
    for name in _RECORDS:
        try:
            records[name] = json.loads((out / name).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{out / name} can't be read ({getattr(error, 'strerror', error)}), so there is no study to "
                "check. Run it without --check first."
            ) from error
    return records


def _compare(recorded: dict[str, Any], rerun: dict[str, Any], out: Path) -> None:
    """Say what differs, and fail unless that is only the software's versions or the description."""
    from bayesrec.posterior.display import printable

    differences = [found for name in _RECORDS for found in _differences(recorded[name], rerun[name], (name,))]
    say(
        printable(f"{keys[0]}: {'.'.join(keys[1:])} was {old}, and is now {new}")
        for keys, old, new in differences
    )
    if any(keys[1:2] not in (("versions",), ("description",)) for keys, _, _ in differences):
        note(f"The rerun differs from the study in {out}.")
        raise typer.Exit(1)
    say([printable(f"The rerun matches the study in {out}: same data, settings and metrics.")])


def _differences(old: Any, new: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*keys, key))
    elif old != new:
        yield keys, old, new
