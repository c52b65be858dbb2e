"""Running chains: on threads or Dask, with a progress bar, checkpoints and a clean stop on Ctrl-C."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from bayesrec.factor.draw_store import Arrays, Checkpoint, Shapes, allocated
from bayesrec.factor.state import Problem, State
from bayesrec.factor.sweep import Sweeper
from bayesrec.posterior.model import Run
from bayesrec.runtime.streams import stream_key
from bayesrec.runtime.thread_pool import ThreadPool
from bayesrec.runtime.workers import parallel_map, single_threaded_blas

_LEG_SECONDS = 0.4  # chains take turns in legs this long, so that all are equally far along at a stop


@dataclass(frozen=True)
class Job:
    """A problem, a run, and masks of the users and items with ratings, which are the problem's rows."""

    problem: Problem
    run: Run
    rated_users: np.ndarray
    rated_items: np.ndarray

    @property
    def n_sweeps(self) -> int:
        """Sweeps per chain."""
        return self.run.tune + self.run.draws * self.run.thin

    def shapes(self, *leading: int) -> Shapes:
        """Return the shape of each kept array, after the `leading` axes."""
        problem = self.problem
        sizes = {
            "users": (len(self.rated_users), problem.user_covariates.rated.shape[1], problem.rank + 1),
            "items": (len(self.rated_items), problem.item_covariates.rated.shape[1], problem.rank + 1),
            "styles": (len(self.rated_users), 1, len(problem.initial_style)),
        }
        shapes: Shapes = {}
        for kind, grouping in problem.layout.occasions.items():
            shapes |= {f"{kind}_effects": (len(grouping.counts),), f"{kind}_sd": (1,)}
        for name, (n_rows, n_covariates, size) in sizes.items():
            shapes[f"{name}_rows"] = (n_rows, size)
            shapes[f"{name}_coefficients"] = (n_covariates, size)
            shapes[f"{name}_precision"] = (size, size)
        return {name: (*leading, *shape) for name, shape in shapes.items()}


class _Chain:
    def __init__(self, job: Job, index: int, draws: Arrays, pool: ThreadPool) -> None:
        self.run, self.draws, self.sweeps = job.run, draws, 0
        self.state = State.initial(job.problem, job.run.seed, index)
        self.sweeper = Sweeper(job.problem, self.state, stream_key(job.run.seed, index, 0), pool)
        masks = {"users_rows": job.rated_users, "styles_rows": job.rated_users, "items_rows": job.rated_items}
        self.places = {name: np.flatnonzero(mask) for name, mask in masks.items() if not mask.all()}

    @property
    def n_kept(self) -> int:
        return max(self.sweeps - self.run.tune, 0) // self.run.thin

    def advance(self, until: int) -> None:
        arrays = self.state.arrays()
        while self.sweeps < until:
            self.sweeper.sweep(self.sweeps)
            draw, phase = divmod(self.sweeps - self.run.tune, self.run.thin)
            if draw >= 0 and phase == self.run.thin - 1:
                for name, draws in self.draws.items():
                    draws[draw, self.places.get(name, ...)] = arrays[name]
            self.sweeps += 1


def sample_on_threads(
    job: Job, draws: Arrays, cores: int, progressbar: bool, checkpoint: Checkpoint | None
) -> int:
    """Fill `draws` (chains, draws, ...) and return how many each chain kept: all, unless interrupted."""
    stop, n_chains = threading.Event(), job.run.chains
    chains: list[_Chain] = []
    try:
        with ExitStack() as stack:
            stack.enter_context(single_threaded_blas())
            report = stack.enter_context(_progress(job, progressbar))
            for index in range(n_chains):
                pool = stack.enter_context(ThreadPool(max(cores // n_chains, 1), stop))
                chains.append(_Chain(job, index, {name: array[index] for name, array in draws.items()}, pool))
            _take_turns(
                job, chains, stack.enter_context(ThreadPool(min(cores, n_chains), stop)), report, checkpoint
            )
    except KeyboardInterrupt:
        n_kept = min((chain.n_kept for chain in chains), default=0)
        if n_kept == 0:
            raise
        warnings.warn(f"Interrupted: keeping {n_kept} of {job.run.draws} draws per chain.", stacklevel=4)
    return min(chain.n_kept for chain in chains)


def _take_turns(
    job: Job,
    chains: list[_Chain],
    pool: ThreadPool,
    report: Callable[[int], None],
    checkpoint: Checkpoint | None,
) -> None:
    states = [chain.state for chain in chains]
    done = 0 if checkpoint is None else checkpoint.restore(states)
    for chain in chains:
        chain.sweeps = done

    def advance(share: list[_Chain], until: int) -> None:
        for chain in share:
            chain.advance(until)

    leg, written = 1, time.monotonic()
    while done < job.n_sweeps:
        started, done = time.monotonic(), min(done + leg, job.n_sweeps)
        pool.run(advance, [(chains[thread :: pool.size], done) for thread in range(pool.size)])
        now = time.monotonic()
        leg = max(1, min(4 * leg, int(leg * _LEG_SECONDS / (now - started + 1e-6))))
        report(done)
        if checkpoint is not None and (now - written >= checkpoint.every or done == job.n_sweeps):
            checkpoint.write(states, done)
            written = time.monotonic()


def sample_on_cluster(job: Job, draws: Arrays, client: Any) -> None:
    """Fill `draws` (chains, draws, ...) with one Dask task for each chain."""
    for index, chain in enumerate(parallel_map(_whole_chain, job, range(job.run.chains), client=client)):
        for name, array in draws.items():
            array[index] = chain[name]


def _whole_chain(job: Job, index: int) -> Arrays:
    chain = _Chain(job, index, allocated(job.shapes(job.run.draws)), ThreadPool())
    chain.advance(job.n_sweeps)
    return chain.draws


@contextmanager
def _progress(job: Job, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not wanted or not (find_spec("ipywidgets") if console.is_jupyter else console.is_terminal):
        yield lambda done: None
        return
    with Progress(console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(f"Sampling {job.run.chains} chains", total=job.n_sweeps)
        yield lambda done: bar.update(task, completed=done, refresh=True)
