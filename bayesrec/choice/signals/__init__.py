"""The signals. Each is a module with a way to count a log and a way to read the counts."""

from bayesrec.choice.signals import (
    activity,
    features,
    low_rank,
    neighbours,
    popularity,
    repeats,
    ridge,
    tables,
)
from bayesrec.choice.signals.base import Signal

# The slowest to count come first, so that threads finish together.
SIGNALS = {
    "near": Signal(tables.count_near, tables.near),
    "ridge": Signal(ridge.count, ridge.columns),
    "low_rank": Signal(low_rank.count, low_rank.columns),
    "shared": Signal(tables.count_shared, tables.shared),
    "follows": Signal(tables.count_follows, tables.follows),
    "neighbours": Signal(neighbours.count, neighbours.columns, holds_users=True),
    "popularity": Signal(popularity.count, popularity.columns, personal=False),
    "repeats": Signal(repeats.count, repeats.columns),
    "features": Signal(features.count, features.columns),
    "activity": Signal(activity.count, activity.columns),
}
