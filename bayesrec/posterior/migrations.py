"""Bringing saved fits and checkpoints of older formats up to the current one. No other module knows those."""

from collections.abc import Callable
from pathlib import Path

from bayesrec.posterior.storage import FORMAT_VERSION, Snapshot


def migrated(snapshot: Snapshot) -> Snapshot:
    """Return a saved fit's content as the current format has it."""
    for version, kind, migrate in _MIGRATIONS:
        if snapshot.version < version and snapshot.header["kind"] == kind:
            migrate(snapshot)
    snapshot.version = FORMAT_VERSION
    return snapshot


def migrated_checkpoint(snapshot: Snapshot, folder: Path) -> Snapshot:
    """Return a checkpoint's state as the current format has it, and rename its files to match."""
    if snapshot.version < 3:
        first = snapshot.arrays("chain_0")
        layers = [name for name in ("day", "sitting") if f"{name}_sd" in first]
        parts: dict[str, dict] = {"time": {"layers": layers}} if layers else {}
        # Format 1's Gaussian likelihood had a noise for each user, but no amplitude.
        settings = snapshot.header["identity"]["settings"]
        bare = first["styles_coefficients"].size == 1 and settings.get("likelihood") == "gaussian"
        snapshot.header["parts"] = parts | {
            "embeddings": {},
            "responses": {"user_amplitude": False} if bare else {},
        }
        if "priors" in settings:
            settings["drift"] = True  # the defaults, so that the same call matches; `layers` has no drift
            settings["priors"] |= {"drift_sd": 0.2, "context_sd": 0.5}
        run = snapshot.header["identity"]["run"]
        snapshot.header |= {"stages": [(run["tune"], run["thin"])], "stage": 0, "n_kept": 0, "checksums": {}}
        for name, chain in snapshot.groups.items():
            snapshot.groups[name] = {
                key.replace("styles", "responses"): value for key, value in chain.items()
            }
        for path in folder.glob("draws-styles_*.npy"):
            path.replace(path.with_name(path.name.replace("styles", "responses")))
    return snapshot


def _factor_parts(snapshot: Snapshot) -> None:
    """List the likelihood and the terms. Format 1 had no amplitudes, and wrote even empty days."""
    link, groups = snapshot.header.pop("link"), snapshot.groups
    groups["draws_of_responses"] = groups.pop("draws_of_styles")
    likelihood = {"name": "responses", "user_noise": link["user_noise"], "center": link["center"]}
    if link["n_levels"]:
        likelihood |= {"kind": "Ordinal", "n_levels": link["n_levels"], "anchor": link["anchor"]}
    else:
        likelihood |= {"kind": "Gaussian", "unit": link["unit"], "textbook": not link["bounded"]}
        likelihood["user_amplitude"] = link.get("user_amplitude", False)
    layers = [
        name
        for name in ("day", "sitting")
        if f"draws_of_{name}s" in groups and len(groups[f"draws_of_{name}s"]["keys"][1])
    ]
    effects = [{"kind": "TimeEffects", "name": "time", "layers": layers}] if layers else []
    embeddings = {"kind": "Embeddings", "name": "embeddings"}
    if not link["bounded"]:
        embeddings |= {
            "kind": "PenalizedEmbeddings",
            "center": snapshot.header["manifest"]["settings"]["center"],
        }
    else:
        snapshot.header["manifest"]["settings"]["drift"] = False
    for name in ("users", "items", "responses"):
        groups[f"draws_of_{name}"]["line_codes"] = (
            ("line",),
            groups[f"draws_of_{name}"]["was_rated"][1].nonzero()[0],
        )
    groups["records"] = {}
    snapshot.header["taste"] = {"given_rating": False}  # which keeps the point predictions of rated pairs
    snapshot.header["parts"] = [likelihood, *effects, embeddings]


def _naive_bayes_counts(snapshot: Snapshot) -> None:
    """Keep scoring a rated pair with its own rating in the counts. The inflation is a typical one."""
    snapshot.header |= {"holds_out": False, "n_stale": 0, "inflation": (1.5, 1.5)}


def _regression_population(snapshot: Snapshot) -> None:
    """Add the users' sampling error to the shared weights, and keep rated pairs' predictions."""
    arrays = snapshot.groups["regression"]
    is_pooled = snapshot.header["manifest"]["settings"]["penalty"] is None
    n_users = len(set(snapshot.arrays("ratings")["user_code"].tolist()))
    arrays["population_root"] = (
        ("weight", "root"),
        is_pooled * arrays["own_roots"][1][-1] / (n_users + 1) ** 0.5,
    )
    snapshot.header |= {"learns_taste": False, "n_stale": 0, "kept_rounding": None}


def _profile_events(snapshot: Snapshot) -> None:
    """Who opened what was a table of ratings that were all 1."""
    ratings = snapshot.groups.pop("ratings")
    snapshot.groups["events"] |= {name: ratings[name] for name in ("user_code", "item_code")}


def _label_noise(snapshot: Snapshot) -> None:
    if tempering := snapshot.header["tempering"]:
        tempering["label_noise"] = tempering.pop("doubt")
        tempering["n_outliers"] = tempering.get("n_outliers", 1.0) + 1.0  # the prior had one, not two


# The format that brought the change, the kind of fit, and the function that edits an older snapshot.
_MIGRATIONS: list[tuple[int, str, Callable[[Snapshot], None]]] = [
    (3, "NaiveBayesFit", _naive_bayes_counts),
    (3, "ContentFit", _regression_population),
    (3, "FactorFit", _factor_parts),
    (3, "ProfileFit", _profile_events),
    *((3, kind, _label_noise) for kind in ("NaiveBayesFit", "TextFit", "CategoricalFit", "ProfileFit")),
]
