"""Running chains: on threads or Dask, with a progress bar, checkpoints and a clean stop on Ctrl-C."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from bayesrec.factor.design import Design
from bayesrec.factor.draw_store import Checkpoint, Shapes, allocated
from bayesrec.factor.parts import Part
from bayesrec.factor.sweep import Arrays, Chain
from bayesrec.posterior.model import Run
from bayesrec.runtime.thread_pool import ThreadPool
from bayesrec.runtime.workers import parallel_map, single_threaded_blas

_LEG_SECONDS = 0.4  # chains take turns in legs this long, so that all are equally far along at a stop


def _shapes(chain: Chain, *leading: int) -> Shapes:
    """Return the shape of each kept array, after the `leading` axes."""
    return {
        name: (*leading, step.by_id[name].n_ids if name in step.by_id else len(array), *array.shape[1:])
        for step in chain.steps
        for name, array in step.state.items()
        if name not in step.unsaved
    }


def _advance(chain: Chain, until: int, run: Run, draws: Arrays) -> None:
    """Sweep, and keep every `thin`-th state after `tune` in `draws` (draws, ...)."""
    sides = {name: side for step in chain.steps for name, side in step.by_id.items()}
    rows = {name: side.codes for name, side in sides.items() if len(side.codes) < side.n_ids}
    while chain.sweeps < until:
        chain.sweep()
        n_kept, phase = divmod(chain.sweeps - run.tune, run.thin)
        if n_kept > 0 and phase == 0:
            state = chain.state
            for name, kept in draws.items():
                kept[n_kept - 1, rows.get(name, ...)] = state[name]


def sample_on_threads(
    design: Design,
    parts: Sequence[Part],
    run: Run,
    cores: int,
    progressbar: bool,
    checkpoint: Checkpoint | None,
) -> tuple[Arrays, int]:
    """Return arrays (chains, draws, ...), and how many draws each chain kept: all, unless interrupted."""
    stop, reached = threading.Event(), [0]
    with ExitStack() as stack:
        stack.enter_context(single_threaded_blas())
        pools = [
            stack.enter_context(ThreadPool(max(cores // run.chains, 1), stop)) for _ in range(run.chains)
        ]
        chains = [Chain(design, parts, run.seed, (index,), pool) for index, pool in enumerate(pools)]
        shapes = _shapes(chains[0], run.chains, run.draws)
        draws = allocated(shapes) if checkpoint is None else checkpoint.opened(shapes)
        try:
            with _progress(run, progressbar) as report, ThreadPool(min(cores, run.chains), stop) as pool:
                for reached[0] in _take_turns(chains, run, draws, pool, checkpoint):
                    report(reached[0])
        except KeyboardInterrupt:
            n_kept = (reached[0] - run.tune) // run.thin
            if n_kept <= 0:
                raise
            warnings.warn(f"Interrupted: keeping {n_kept} of {run.draws} draws per chain.", stacklevel=3)
            return draws, n_kept
    return draws, run.draws


def _take_turns(
    chains: list[Chain], run: Run, draws: Arrays, pool: ThreadPool, checkpoint: Checkpoint | None
) -> Iterator[int]:
    """Advance all chains a leg at a time, and yield the sweeps that each has done."""
    done = 0 if checkpoint is None else checkpoint.restore(chains)

    def advance(index: int, until: int) -> None:
        _advance(chains[index], until, run, {name: array[index] for name, array in draws.items()})

    leg, written = 1, time.monotonic()
    while done < run.n_sweeps:
        started, done = time.monotonic(), min(done + leg, run.n_sweeps)
        pool.run(advance, [(index, done) for index in range(run.chains)])
        now = time.monotonic()
        leg = max(1, min(4 * leg, int(leg * _LEG_SECONDS / (now - started + 1e-6))))
        yield done
        if checkpoint is not None and (now - written >= checkpoint.every or done == run.n_sweeps):
            checkpoint.write(chains)
            written = time.monotonic()


def sample_on_cluster(design: Design, parts: Sequence[Part], run: Run, client: Any) -> Arrays:
    """Return arrays (chains, draws, ...), from one Dask task for each chain."""
    draws = allocated(_shapes(Chain(design, parts, run.seed, (0,)), run.chains, run.draws))
    for index, chain in enumerate(
        parallel_map(_whole_chain, (design, parts, run), range(run.chains), client=client)
    ):
        for name, array in draws.items():
            array[index] = chain[name]
    return draws


def _whole_chain(job: tuple[Design, Sequence[Part], Run], index: int) -> Arrays:
    design, parts, run = job
    chain = Chain(design, parts, run.seed, (index,))
    draws = allocated(_shapes(chain, run.draws))
    _advance(chain, run.n_sweeps, run, draws)
    return draws


@contextmanager
def _progress(run: Run, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not wanted or not (find_spec("ipywidgets") if console.is_jupyter else console.is_terminal):
        yield lambda done: None
        return
    with Progress(console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(f"Sampling {run.chains} chains", total=run.n_sweeps)
        yield lambda done: bar.update(task, completed=done, refresh=True)
