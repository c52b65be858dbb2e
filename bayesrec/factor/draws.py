"""Stored draws of rows, with those of an update laid over them and the prior's for everyone else."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesrec.factor.covariates import Covariates
from bayesrec.factor.design import Side
from bayesrec.factor.normals import Normals
from bayesrec.posterior.model import Run
from bayesrec.posterior.storage import Snapshot, Variable
from bayesrec.runtime.compiled import kernel
from bayesrec.runtime.limits import require_memory
from bayesrec.runtime.normal import normals
from bayesrec.runtime.simd import LANES, store
from bayesrec.runtime.streams import branch, stream_key, uniform
from bayesrec.runtime.workers import batches, single_threaded_blas

CELLS = 2**22  # numbers in one temporary array of rows
SHARED_DRAWS = 24  # of a population's prior in a compact fit, which repeats them
_PRIOR_STREAM = 2**32  # beyond any chain's


class Source(NamedTuple):
    """Where some of the asked rows are: those marked `chosen` are ``array[draws][:, slots[chosen]]``."""

    chosen: np.ndarray
    array: np.ndarray
    draws: np.ndarray
    slots: np.ndarray


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that can't be written. Mapped files are such, and kernels then compile once for all."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Patched:
    """Draws (draws, rows, size), of which the rows `codes` (sorted) are replaced or added by `patch`.

    An update then copies none of the stored draws. A compact fit stores no rows, and has `normals` instead.
    """

    stored: np.ndarray
    codes: np.ndarray
    patch: np.ndarray
    normals: Normals | None = None

    @classmethod
    def of(cls, stored: np.ndarray) -> Self:
        """Wrap `stored`, with nothing replaced."""
        return cls(stored, np.empty(0, np.int64), np.empty((len(stored), 0, stored.shape[2]), np.float32))

    @classmethod
    def compact(cls, normals: Normals, n_draws: int) -> Self:
        """Wrap `normals`."""
        return replace(
            cls.of(np.empty((n_draws, 0, normals.means.shape[1]), np.float32)), normals=normals.as_saved()
        )

    @property
    def n_rows(self) -> int:
        """The number of rows before any update."""
        return self.stored.shape[1] if self.normals is None else len(self.normals.means)

    def of_rows(self, kept: np.ndarray, owners: np.ndarray) -> Self:
        """Return only the rows `kept` (sorted), numbered anew. Their `owners` have new codes too."""
        early, patched = kept[kept < self.n_rows], np.isin(self.codes, kept)
        stored = self.stored if self.normals else np.ascontiguousarray(self.stored[:, early])
        normals = self.normals and self.normals.of_rows(early, owners[: len(early)])
        return type(self)(
            stored,
            np.searchsorted(kept, self.codes[patched]),
            np.ascontiguousarray(self.patch[:, patched]),
            normals,
        )

    def with_rows(self, codes: np.ndarray, rows: np.ndarray) -> Self:
        """Return these draws with the rows `codes` set to `rows` (draws, codes, size)."""
        joined, first = np.unique(np.concatenate([codes, self.codes]), return_index=True)
        return replace(
            self, codes=joined, patch=np.concatenate([rows, self.patch], axis=1).take(first, axis=1)
        )

    def sources(self, codes: np.ndarray, draws: np.ndarray, at_means: bool = False) -> list[Source]:
        """Say where the rows `codes` are: first those that were fitted. Those that are nowhere are in none.

        With `at_means`, a compact fit's rows are their means in every draw.
        """
        fitted, sources = (codes >= 0) & (codes < self.n_rows), []
        if len(self.codes):
            slots = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
            sources.append(Source(self.codes[slots] == codes, read_only(self.patch), draws, slots))
            fitted &= ~sources[0].chosen
        if self.normals is None:
            return [Source(fitted, read_only(self.stored), draws, codes), *sources]
        if at_means:
            return [
                Source(fitted, read_only(self.normals.means[None]), np.zeros_like(draws), codes),
                *sources,
            ]
        slots = np.zeros(len(codes), np.int64)
        distinct, slots[fitted] = np.unique(codes[fitted], return_inverse=True)
        return [
            Source(fitted, read_only(self.normals.take(distinct, draws)), np.arange(len(draws)), slots),
            *sources,
        ]

    def variables(self) -> dict[str, Variable]:
        """Return the arrays to save."""
        return {
            **(
                self.normals.variables()
                if self.normals
                else {"stored": (("sample", "row", "entry"), self.stored)}
            ),
            "codes": (("patched_row",), self.codes),
            "patch": (("sample", "patched_row", "entry"), self.patch),
        }

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], n_draws: int) -> Self:
        """Undo `variables`."""
        codes, patch, normals = (
            arrays["codes"],
            arrays["patch"],
            None if "stored" in arrays else Normals.restored(arrays),
        )
        stored = (
            arrays["stored"]
            if normals is None
            else np.empty((n_draws, 0, normals.means.shape[1]), np.float32)
        )
        if len(stored) != n_draws or patch.shape != (n_draws, len(codes), stored.shape[2]):
            raise ValueError("its draws have the wrong shape")
        return cls(stored, codes, patch, normals)


def gathered(sources: list[Source]) -> np.ndarray:
    """Copy the asked rows out of `sources`, as (draws, rows, size). Rows in no source are zero."""
    first = sources[0]
    rows = np.zeros((len(first.draws), len(first.chosen), first.array.shape[2]), np.float32)
    for chosen, array, draws, slots in sources:
        _copy_rows(array, draws, slots[chosen], np.flatnonzero(chosen), rows)
    return rows


@kernel
def _copy_rows(
    array: np.ndarray, draws: np.ndarray, slots: np.ndarray, places: np.ndarray, rows: np.ndarray
) -> None:
    for draw in range(len(draws)):
        for row in range(len(slots)):
            source, slot, place = np.uint64(draws[draw]), np.uint64(slots[row]), np.uint64(places[row])
            for entry in range(array.shape[2]):
                rows[draw, place, entry] = array[source, slot, entry]


@dataclass(frozen=True)
class PopulationDraws:
    """Draws of users' or items' embeddings, or of users' response parameters, and of the prior they share.

    Attributes
    ----------
    coefficients : float32 array (draws, covariates, size)
    precisions : float32 array (draws, size, size)
    key : uint64
        Of the streams that give unrated rows their draws.
    """

    rows: Patched
    coefficients: np.ndarray
    precisions: np.ndarray
    covariates: Covariates
    key: np.uint64

    @classmethod
    def of(cls, name: str, draws: dict[str, np.ndarray], covariates: Covariates, run: Run) -> Self:
        """Wrap a chain's kept arrays, and fill in the rows without ratings from the prior."""
        rows, shared = draws[f"{name}_rows"], (draws[f"{name}_coefficients"], draws[f"{name}_precision"])
        found, codes = (
            cls(Patched.of(rows), *shared, covariates, prior_key(run, name)),
            np.flatnonzero(~covariates.was_rated),
        )
        if len(codes):
            with single_threaded_blas():
                explained, donors = covariates.of_unrated(codes)
                for part in batches(run.total, CELLS // (len(codes) * found.size)):
                    rows[part, codes] = found._from_prior(
                        codes, np.arange(run.total)[part], explained, donors
                    )
        return found

    @property
    def size(self) -> int:
        """The length of a row."""
        return self.precisions.shape[1]

    def sources(self, codes: np.ndarray, draws: np.ndarray, at_means: bool = False) -> list[Source]:
        """Say where the rows `codes` are, drawing from the prior those that are nowhere."""
        sources = self.rows.sources(codes, draws, at_means)
        missing = ~np.logical_or.reduce([source.chosen for source in sources])
        if missing.any():
            slots = np.zeros(len(codes), np.int64)
            distinct, slots[missing] = np.unique(codes[missing], return_inverse=True)
            blank = np.zeros((len(distinct), self.coefficients.shape[1]), np.float32)
            rows = self._from_prior(distinct, draws, blank, self._donors)
            sources.append(Source(missing, read_only(rows), np.arange(len(draws)), slots))
        return sources

    def take(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the rows `codes` in `draws`, as (draws, codes, size)."""
        return gathered(self.sources(codes, draws))

    def count_unstored(self, codes: np.ndarray) -> int:
        """Return how many of `codes` have to be drawn when they are asked for."""
        return len(np.unique(codes[(codes < 0) | (codes >= self.rows.stored.shape[1])]))

    def with_prior(self, coefficients: np.ndarray, precisions: np.ndarray) -> Self:
        """Return a population with these shared draws, all of whose rows come from the prior."""
        rows = Patched.of(np.empty((len(precisions), 0, self.size), np.float32))
        return replace(
            self,
            rows=rows,
            coefficients=coefficients.astype(np.float32),
            precisions=precisions.astype(np.float32),
        )

    def of_ids(self, kept: np.ndarray) -> Self:
        """Return only the rows `kept` (sorted), numbered anew."""
        return replace(
            self, rows=self.rows.of_rows(kept, np.arange(len(kept))), covariates=self.covariates.of_rows(kept)
        )

    def side_by_side(self, codes: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the rows `codes` with one copy for each of `draws`, as a design numbers them."""
        return np.ascontiguousarray(self.take(codes, draws).transpose(1, 0, 2)).reshape(-1, self.size)

    def with_copies(self, side: Side, parts: list[np.ndarray]) -> Self:
        """Return these draws with the free rows of `side` set to `parts`, each (rows, draws, size)."""
        rows = np.hstack(parts)
        return (
            replace(self, rows=self.rows.with_rows(side.free, rows.transpose(1, 0, 2)))
            if side.n_free
            else self
        )

    def with_features(self, codes: np.ndarray, features: np.ndarray, is_rated: np.ndarray) -> Self:
        """Note the `features` of the rows `codes` that came after the fit, and draw the unrated ones."""
        is_late = codes >= len(self.covariates.was_rated)
        if not is_late.any():
            return self
        covariates = self.covariates.with_features(codes[is_late], features[is_late])
        codes, draws = codes[is_late & ~is_rated], np.arange(len(self.precisions))
        require_memory(12 * len(draws) * len(codes) * self.size, "This update", "Refit instead.")
        with single_threaded_blas():
            rows = self._from_prior(codes, draws, *covariates.of_unrated(codes))
        return replace(self, covariates=covariates, rows=self.rows.with_rows(codes, rows))

    def _from_prior(
        self, codes: np.ndarray, draws: np.ndarray, explained: np.ndarray, donors: np.ndarray
    ) -> np.ndarray:
        arrays = map(read_only, (explained, donors, self.coefficients))
        return _prior_rows(self.key, codes, draws, *arrays, self._roots)

    @cached_property
    def _donors(self) -> np.ndarray:
        return self.covariates.rated[self.covariates.donors].astype(np.float32)

    @cached_property
    def _roots(self) -> np.ndarray:
        precisions = self.precisions[: SHARED_DRAWS if self.rows.normals else None].astype(np.float64)
        return np.resize(
            np.linalg.inv(np.linalg.cholesky(precisions)).astype(np.float32), self.precisions.shape
        )

    def variables(self) -> dict[str, Variable]:
        """Return the arrays to save."""
        kept = slice(SHARED_DRAWS if self.rows.normals else None)
        covariates = {
            name: (tuple(f"{name}_{axis}" for axis in range(array.ndim)), array)
            for name, array in (
                (each.name, getattr(self.covariates, each.name)) for each in fields(Covariates)
            )
        }
        return {
            **self.rows.variables(),
            "coefficients": (("shared_sample", "covariate", "entry"), self.coefficients[kept]),
            "precisions": (("shared_sample", "entry", "other_entry"), self.precisions[kept]),
            **covariates,
        }

    @classmethod
    def restored(cls, name: str, snapshot: Snapshot, run: Run) -> Self:
        """Undo `variables`."""
        arrays, n_draws = snapshot.arrays(f"draws_of_{name}"), run.total
        rows = Patched.restored(arrays, n_draws)
        covariates = Covariates(**{field.name: arrays[field.name] for field in fields(Covariates)})
        size, coefficients, precisions = rows.stored.shape[2], arrays["coefficients"], arrays["precisions"]
        if rows.normals:
            coefficients, precisions = (
                np.resize(each, (n_draws, *each.shape[1:])) for each in (coefficients, precisions)
            )
        if (coefficients.shape, precisions.shape) != (
            (n_draws, covariates.rated.shape[1], size),
            (n_draws, size, size),
        ):
            raise ValueError("its priors have the wrong shape")
        return cls(rows, coefficients, precisions, covariates, prior_key(run, name))


def prior_key(run: Run, name: str) -> np.uint64:
    """Return the key of the streams that draw a population's rows from its prior."""
    return stream_key(run.seed, _PRIOR_STREAM, ("users", "items", "responses").index(name))


@kernel
def _prior_rows(
    key: np.uint64,
    codes: np.ndarray,
    draws: np.ndarray,
    explained: np.ndarray,
    donors: np.ndarray,
    coefficients: np.ndarray,
    roots: np.ndarray,
) -> np.ndarray:
    size = coefficients.shape[2]
    rows, noise = np.zeros((len(draws), len(codes), size), np.float32), np.empty(size + LANES, np.float32)
    for place in range(len(draws)):
        draw = np.uint64(draws[place])
        for row in range(len(codes)):
            own_key = branch(key, codes[row])
            donor = np.uint64(uniform(branch(own_key, -1), draw) * len(donors))
            for covariate in range(donors.shape[1]):
                value = explained[row, covariate] + donors[donor, covariate]
                for entry in range(size):
                    rows[place, row, entry] += value * coefficients[draw, covariate, entry]
            # Successive draws mirror their noise, which keeps the average close to the prior's mean.
            for at in range(0, size, LANES):
                store(
                    noise, at, normals(branch(own_key, draws[place] // 2), at) * (1 - 2 * (draws[place] % 2))
                )
            for source in range(size):
                value = noise[source]
                for entry in range(size):
                    rows[place, row, entry] += value * roots[draw, source, entry]
    return rows
