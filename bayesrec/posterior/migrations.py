"""Bringing saved fits of older formats up to the current one. No other module knows those formats."""

from collections.abc import Callable

from bayesrec.posterior.storage import FORMAT_VERSION, Snapshot


def migrated(snapshot: Snapshot) -> Snapshot:
    """Return a saved fit's content as the current format has it."""
    for version, kind, migrate in _MIGRATIONS:
        if snapshot.version < version and snapshot.header["kind"] == kind:
            migrate(snapshot)
    snapshot.version = FORMAT_VERSION
    return snapshot


# The format that brought the change, the kind of fit, and the function that edits an older snapshot.
_MIGRATIONS: list[tuple[int, str, Callable[[Snapshot], None]]] = []
