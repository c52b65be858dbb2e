"""A predictor and its events as plain arrays."""

import dataclasses
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bayesrec.choice.counts import Counts
from bayesrec.choice.logit import Logit
from bayesrec.choice.plan import Plan
from bayesrec.choice.predictor import Predictor
from bayesrec.choice.signals import SIGNALS
from bayesrec.choice.worth import Worth
from bayesrec.data.events import Events
from bayesrec.data.ids import Ids
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Snapshot, Variable

_GROUP = "choice"
_SPARSE = ("data", "indices", "indptr")


def add_predictor(snapshot: Snapshot, predictor: Predictor) -> None:
    """Add `predictor` to `snapshot`. States with a row for each user are left to be counted again."""
    counts = predictor.counts
    parts = {name: state for name, state in counts.states.items() if not SIGNALS[name].holds_users}
    parts |= {f"logit_{index}": vars(logit) for index, logit in enumerate(predictor.logits)}
    parts["setting"] = {} if counts.setting.terms is None else {"terms": counts.setting.terms}
    arrays: dict[str, np.ndarray] = {}
    layout: list[tuple[str, str, Any]] = []  # names hold users' text, so the arrays go by number
    for part, state in parts.items():
        for name, value in state.items():
            if isinstance(value, csr_array):
                arrays |= {f"{piece}_{len(layout)}": getattr(value, piece) for piece in _SPARSE}
            else:
                arrays[f"array_{len(layout)}"] = value
            layout.append((part, name, value.shape))
    snapshot.groups[_GROUP] = {name: ((f"{name}_cell",), array.ravel()) for name, array in arrays.items()}
    snapshot.header[_GROUP] = {
        "plan": dataclasses.asdict(predictor.plan),
        "signals": list(counts.states),
        "layout": layout,
        "log": [predictor.now, predictor.n_learnt, predictor.n_counted],
    }


def has_predictor(snapshot: Snapshot) -> bool:
    """Say whether `add_predictor` wrote to this snapshot."""
    return _GROUP in snapshot.header


def saved_plan(snapshot: Snapshot) -> Plan:
    """Return the saved predictor's plan."""

    def hashable(values: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

    plan = hashable(snapshot.header[_GROUP]["plan"])
    plan["worth"] = Worth(**hashable(plan["worth"]))
    return Plan(**plan)


def saved_predictor(snapshot: Snapshot) -> Predictor:
    """Rebuild what `add_predictor` wrote, refusing positions that lie outside their matrix.

    The states that hold users come back empty, for `Predictor.recounted` to fill.
    """
    header, arrays, plan = snapshot.header[_GROUP], snapshot.arrays(_GROUP), saved_plan(snapshot)
    parts: dict[str, dict[str, Any]] = {name: {} for name in (*header["signals"], "setting")}
    for number, (part, name, shape) in enumerate(header["layout"]):
        if f"array_{number}" in arrays:
            value = np.require(arrays[f"array_{number}"].reshape(shape), requirements=["A", "W"])
        else:
            pieces = (np.require(arrays[f"{piece}_{number}"], requirements=["A", "W"]) for piece in _SPARSE)
            value = csr_array(tuple(pieces), shape=tuple(shape))
            value.check_format(full_check=True)
        parts.setdefault(part, {})[name] = value
    first, second = (parts[f"logit_{index}"] for index in (0, 1))
    logits = [Logit(**part | {"weighted": part["weighted"].astype(bool)}) for part in (first, second)]
    setting, states = (
        plan.setting(parts["setting"].get("terms")),
        {name: parts[name] for name in header["signals"]},
    )
    n_items = len(states["popularity"]["popularity"])
    for name, value in (pair for part in parts.values() for pair in part.items()):
        # Compiled code trusts these shapes.
        is_square = name != "table" or value.shape[1] == n_items
        if (name in ("table", "terms") or ": band" in name) and not (value.shape[0] == n_items and is_square):
            raise ValueError("its signals do not match its items")
    run = Run(**snapshot.header["manifest"]["run"])
    return Predictor(plan, Counts(setting, states), (logits[0], logits[1]), run, *header["log"])


def event_groups(events: Events) -> dict[str, dict[str, Variable]]:
    """Return `events` as groups of a snapshot."""
    tables = {name: getattr(events, name) for name in ("users", "items", "kinds")}
    tables = {name: ids.to_arrays() for name, ids in tables.items() if ids is not None} | {
        "events": events.arrays
    }
    return {
        group: {name: (("row",), array) for name, array in table.items()} for group, table in tables.items()
    }


def saved_events(snapshot: Snapshot) -> Events:
    """Rebuild what `event_groups` described."""
    fields: dict[str, Any] = {name: np.array(array) for name, array in snapshot.arrays("events").items()}
    for name in {"users", "items", "kinds"} & snapshot.groups.keys():
        fields[name], codes = Ids.from_arrays(snapshot.arrays(name)), fields[f"{name[:-1]}_codes"]
        if ((codes < 0) | (codes >= len(fields[name]))).any():
            raise ValueError("its events name ids that it does not hold")
    return Events(**fields)
