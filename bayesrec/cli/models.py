"""Models by name, with settings from options or from a recipe."""

import dataclasses
import difflib
import inspect
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import bayesrec
from bayesrec.cli.options import Running, Settings
from bayesrec.errors import InputError
from bayesrec.registry import names_for

CLASSIFIERS, PROFILES = names_for("examples"), names_for("pages")
RECOMMENDERS = names_for("ratings", "events")

_MODEL_OPTIONS = ("rank", "alpha", "penalty")
_FIT_OPTIONS = ("draws", "chains", "tune", "thin", "checkpoint", "checkpoint_every")


def require_known(names: Iterable[str], known: Iterable[str], what: str) -> None:
    """Refuse any of `names` that is not `known`, and suggest the nearest that is."""
    known = list(known)
    for name in names:
        if name not in known:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1))
            raise InputError(f"{name!r} is not {what}.{guess} The choices are {', '.join(known) or 'none'}.")


def keywords_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the optional parameters of `function`, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def parsed_settings(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Turn ``rank=8`` and ``priors.bias_sd=1`` into nested settings. A value is TOML, or else text."""
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, not {pair!r}.")
        try:
            value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = overlaid(settings, value)
    return settings


def overlaid(base: Any, changes: Any) -> Any:
    """Return nested settings `base` with `changes` made."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: overlaid(base.get(key), value) for key, value in changes.items()}


def model_name(name: str, family: Mapping[str, str]) -> str:
    """Return the short name of the model in `family` that has this short name or class name."""
    name = {value: key for key, value in family.items()}.get(name, name)
    require_known([name], family, "a model for this")
    return name


def built_model(name: str, family: Mapping[str, str], textbook: bool, settings: dict[str, Any]) -> Any:
    """Return the model of `family` called `name`, in its default or its textbook form."""
    name = model_name(name, family)
    model_class = getattr(bayesrec, family[name])
    if textbook and not hasattr(model_class, "textbook"):
        raise InputError(f"The {name} model has no textbook form. Leave that out.")
    build = model_class.textbook if textbook else model_class
    require_known(settings, keywords_of(build), f"a setting of the {'textbook ' * textbook}{name} model")
    return build(**settings)


def chosen_model(name: str | None, family: Mapping[str, str], options: Settings) -> Any:
    """Return the model that the options describe; the first of `family` if they name none."""
    settings = _given(options, _MODEL_OPTIONS) | parsed_settings(options.settings)
    return built_model(name or next(iter(family)), family, options.textbook, settings)


def fit_keywords(model: Any, options: Settings, running: Running) -> dict[str, Any]:
    """Return the keywords of ``model.fit`` that the options set."""
    keywords = _given(options, _FIT_OPTIONS)
    if unused := [name for name in keywords if name not in keywords_of(model.fit)]:
        raise InputError(
            f"--{unused[0].replace('_', '-')} is for a sampler, and {type(model).__name__} has a closed "
            "form. Leave it out."
        )
    return keywords | {"random_seed": running.seed or 0, "cores": running.cores}


def on_cluster(function: Callable[..., Any], client: Any) -> dict[str, Any]:
    """Return the keyword that puts `function` on the cluster, if there is one and it has work to share."""
    return {"client": client} if client is not None and "client" in keywords_of(function) else {}


def loaded_fit(path: Path, family: Mapping[str, str], running: Running) -> Any:
    """Open a saved fit, and refuse one that another command should be given."""
    fit = bayesrec.load(path)
    name = type(fit.model).__name__
    others = {"classify": CLASSIFIERS, "profiles": PROFILES}
    command = next((command for command, models in others.items() if name in models.values()), "recommend")
    if others.get(command, RECOMMENDERS) != family:
        raise InputError(
            f"{path} is a fit of {name}, which this command can't use. Try `bayesrec {command}`."
        )
    return fit if running.cores is None else dataclasses.replace(fit, cores=running.cores)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or None without one."""
    if address is None:
        yield None
        return
    try:
        from dask.distributed import Client

        client = Client(address, set_as_default=False)
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install it with: pip install 'dask[distributed]'."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Check it, or leave out --scheduler."
        ) from error
    with client:
        yield client


def _given(options: Settings, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}
