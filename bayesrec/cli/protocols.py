"""What a recipe's data and split mean for each kind of model, and how its fit is scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

import bayesrec
from bayesrec.cli import models
from bayesrec.cli.labelled import read_examples, require_labels
from bayesrec.cli.recipes import Entry, Recipe
from bayesrec.data import readers
from bayesrec.data.ratings import Ratings, read_ratings
from bayesrec.errors import InputError
from bayesrec.evaluation.estimates import clustered_mean
from bayesrec.evaluation.label_metrics import classifier_scores
from bayesrec.evaluation.picks import default_split
from bayesrec.evaluation.scorecard import Evaluator
from bayesrec.runtime.limits import require_choice


@dataclass(frozen=True)
class Protocol:
    """The arguments of ``fit``, a fit's scores as a table indexed by metric, and what writes its report."""

    training: tuple[Any, ...]
    score: Callable[[Any], pd.DataFrame]
    features: dict[str, Any] = field(default_factory=dict)
    report: Callable[[Any, Path], Any] | None = None


def protocol_of(recipe: Recipe, model: Any) -> Protocol:
    """Read and split the data of `recipe`, as `model` takes them."""
    name = type(model).__name__
    if name in models.CLASSIFIERS.values():
        return _of_classifier(recipe, model.is_text)
    if name == models.RECOMMENDERS["choice"]:
        return _of_events(recipe, model)
    return _of_profiles(recipe) if name in models.PROFILES.values() else _of_ratings(recipe)


def _of_ratings(recipe: Recipe) -> Protocol:
    sides = ("user_features", "item_features")
    data = recipe.table("data", ["ratings"], **dict.fromkeys(("ratings", "test", "titles", *sides), Entry))
    split = _split_table(recipe, data, by=str, test_size=float, keep=PositiveInt)
    scoring = recipe.table("evaluate", n=int, by=str, ranking=bool, like_threshold=float, among=str)
    train = recipe.data("ratings", read_ratings)
    if not isinstance(train, Ratings):
        raise InputError(f"data.ratings must name ratings, and {data['ratings']!r} holds none.")
    if "test" in data:
        test = recipe.data("test", read_ratings, levels=train.scale)
    else:
        keep = split.pop("keep", None)
        train, test = train.split(**split, random_seed=recipe.seed)
        if keep is not None:
            train, test = _with_a_few_returned(train, test, keep, split.get("by"), recipe.seed)
    Evaluator.checked(train.scale, **dict[str, Any](n=10, by="expected") | scoring)  # before the fit
    titles = recipe.data("titles", readers.read_titles)
    listing = {key: scoring[key] for key in ("n", "by") if key in scoring}
    return Protocol(
        (train,),
        lambda fit: bayesrec.evaluate(fit, test, **scoring, random_seed=recipe.seed),
        {side: recipe.features(side) for side in sides if side in data},
        lambda fit, path: bayesrec.write_report(fit, path, test, titles, **listing),
    )


def _of_events(recipe: Recipe, model: Any) -> Protocol:
    data = recipe.table(
        "data", ["events"], **dict.fromkeys(("events", "test", "titles", "item_features"), Entry)
    )
    at = _split_table(recipe, data, at=str).get("at", default_split(model))
    scoring = recipe.table("evaluate", n=PositiveInt, by=str, newcomers=bool)
    require_choice("by", scoring.get("by", "expected"), model.fit_class.policies)
    train, test = (recipe.data(key, readers.read_events) for key in ("events", "test"))
    if test is None:
        train, test = bayesrec.split_events(train, at)
    titles = recipe.data("titles", readers.read_titles)
    listing = {key: scoring[key] for key in ("n", "by") if key in scoring}
    return Protocol(
        (train,),
        lambda fit: bayesrec.evaluate(fit, test, **scoring, random_seed=recipe.seed),
        {"item_features": recipe.features("item_features")} if "item_features" in data else {},
        lambda fit, path: bayesrec.write_report(fit, path, test, titles, **listing),
    )


def _with_a_few_returned(
    train: Ratings, test: Ratings, keep: Any, by: Any, seed: int
) -> tuple[Ratings, Ratings]:
    """Give each held-out user between 1 and `keep` of their ratings back, at random."""
    if by != "user":
        raise InputError('keep cuts held-out users down to a few ratings, so it needs by = "user".')
    rng = np.random.default_rng(seed)
    quota = rng.integers(1, keep + 1, test.n_users)
    places = pd.Series(rng.random(len(test))).groupby(test.user_codes).rank(method="first").to_numpy()
    returned = places <= quota[test.user_codes]
    return train.merged(test.take(returned)), test.take(~returned)


def _of_classifier(recipe: Recipe, is_text: bool) -> Protocol:
    data = recipe.table("data", ["examples"], examples=Entry, test=Entry, label=str | int)
    every = _split_table(recipe, data, every=Annotated[int, Field(ge=2)]).get("every", 5)
    recipe.table("evaluate")

    def examples(key: str) -> tuple[Any, pd.Series]:
        read = partial(read_examples, is_text=is_text, label=data.get("label"))
        found = recipe.data(key, read)
        return require_labels(f"data.{key}", *(found if isinstance(found, tuple) else read(found)))

    train = examples("examples")
    if "test" in data:
        test = examples("test")
    else:
        held_out = np.arange(len(train[1])) % every == 0
        train, test = ((train[0][rows], train[1][rows]) for rows in (~held_out, held_out))
    return Protocol(train, lambda fit: classifier_scores(fit, *test))


def _of_profiles(recipe: Recipe) -> Protocol:
    """Simulate customers who read pages of a few topics. A listed page is a hit if it is of those topics."""
    keys = ("pages", "customers", "topics", "reads")
    data = recipe.table("data", keys, pages=Entry, **dict.fromkeys(keys[1:], PositiveInt))
    n_customers, n_topics, n_reads = (data[key] for key in keys[1:])
    n = recipe.table("evaluate", n=PositiveInt).get("n", 10)
    recipe.table("split")
    pages, labels = require_labels("data.pages", *recipe.data("pages", partial(read_examples, is_text=True)))
    topic_of, topics = pd.factorize(labels, sort=True)
    if n_topics > len(topics) or n_reads > np.sort(np.bincount(topic_of))[:n_topics].sum():
        raise InputError(f"The pages are too few for topics = {n_topics} and reads = {n_reads}. Lower them.")

    rng = np.random.default_rng(recipe.seed)
    cares = rng.permuted(np.tile(np.arange(len(topics)) < n_topics, (n_customers, 1)), axis=1)
    read = [rng.choice(np.flatnonzero(own[topic_of]), n_reads, replace=False) for own in cares]
    events = pd.DataFrame({"user": np.repeat(np.arange(n_customers), n_reads), "item": np.concatenate(read)})

    def score(fit: Any) -> pd.DataFrame:
        lists = fit.recommend(n=n, uncertainty=False)
        users, items = lists["user"].to_numpy(), lists["item"].to_numpy()
        precision = clustered_mean(cares[users, topic_of[items]].astype(float), users)
        chance = cares[:, topic_of].mean()
        return pd.DataFrame([precision], pd.Index(["precision"], name="metric")).assign(
            n=n_customers, chance=chance
        )

    return Protocol((events, pages), score)


def _split_table(recipe: Recipe, data: dict[str, Any], **types: Any) -> dict[str, Any]:
    split = recipe.table("split", **types)
    if split and "test" in data:
        raise InputError("there are both data.test and a [split]. Keep one.")
    return split
