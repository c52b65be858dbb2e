"""Running chains: on threads or Dask, in stages, with checkpoints and a clean stop on Ctrl-C."""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from bayesrec.factor.checkpoint import Checkpoint
from bayesrec.factor.compact import Compactor, by_chain
from bayesrec.factor.design import Design
from bayesrec.factor.draw_store import Shapes, allocated, n_bytes
from bayesrec.factor.fit import FactorFit
from bayesrec.factor.sweep import Arrays, Chain
from bayesrec.posterior.diagnostics import MONITORED
from bayesrec.posterior.model import Run
from bayesrec.ranking.pairs import Pairs
from bayesrec.runtime.limits import format_size, require_memory
from bayesrec.runtime.thread_pool import ThreadPool
from bayesrec.runtime.workers import parallel_map, single_threaded_blas

COMPACT_BYTES = 10**9  # larger draws are not kept, unless asked for
_LONG_FIT = 10**7  # ratings x sweeps, from which a fit takes some seconds
_MENDABLE_R_HAT = 1.3  # a scale beyond it needs ten times the sweeps or more
_SHARED = ("_coefficients", "_precision")
_LOG = logging.getLogger("bayesrec")
_LEG_SECONDS = 0.4  # chains take turns in legs this long, so that all are equally far along at a stop


@dataclass(frozen=True)
class Sampler:
    """Samples the `parts` of a `model` on a `design`, from scratch or from the draws of a fit `start`."""

    model: Any
    design: Design
    parts: list[Any]
    start: FactorFit | None = None
    cores: int | None = None

    def chain(self, run: Run, index: int, pool: ThreadPool | None = None) -> Chain:
        """Return a chain before its first sweep."""
        chain = Chain(self.design, self.parts, run.seed, (index,), pool)
        if (start := self.start) is not None:
            old, state = {(type(part), part.name): part for part in start.parts}, chain.state
            codes = {
                name: getattr(start.ratings, name).codes(
                    getattr(self.design.ratings, name).labels[side.codes]
                )
                for name, side in self.design.sides.items()
            }
            draw = ((index + 1) * start.run.total - 1) // run.chains
            for part in self.parts:
                if (type(part), part.name) in old:
                    part.started_from(old[type(part), part.name], codes, draw, state)
            chain.restore(state)
        return chain

    def fit(self, run: Run, draws: Arrays) -> FactorFit:
        """Wrap kept arrays (all draws, ...)."""
        return replace(self, parts=[part.with_draws(self.design, run, draws) for part in self.parts]).wrapped(
            run
        )

    def wrapped(self, run: Run) -> FactorFit:
        """Return the fit of parts that hold their draws."""
        likelihood, *terms = self.parts
        return FactorFit(
            model=self.model,
            run=run,
            ratings=self.design.ratings,
            encoders=self.design.encoders,
            likelihood=likelihood,
            terms=tuple(terms),
            cores=self.cores,
        )

    def on_threads(
        self,
        stages: list[Run],
        compact: bool | None,
        cores: int,
        progressbar: bool,
        checkpoint: Checkpoint | None,
    ) -> FactorFit:
        """Run `stages` until the chains have mixed. Each stage takes all earlier sweeps as its tuning."""
        stop, run = threading.Event(), stages[0]
        with ExitStack() as stack:
            stack.enter_context(single_threaded_blas())
            pools = [
                stack.enter_context(ThreadPool(max(cores // run.chains, 1), stop)) for _ in range(run.chains)
            ]
            chains = [self.chain(run, index, pool) for index, pool in enumerate(pools)]
            shapes = _shapes(chains[0], run.chains, run.draws)
            compact = n_bytes(shapes) > COMPACT_BYTES if compact is None else compact
            if compact:  # what is not by id stays as draws
                shared = {name: shape for name, shape in shapes.items() if name.endswith(_SHARED)}
                require_memory(n_bytes(shared) + 8 * MONITORED * run.total, "The compact fit", "Lower draws.")
            if len(self.design) * run.n_sweeps > _LONG_FIT:
                kept = "are summed up as they come, in a compact fit" if compact else "are kept"
                _LOG.info(
                    f"Sampling {run.chains} chains of {run.n_sweeps} to {stages[-1].n_sweeps} sweeps. "
                    f"Their {format_size(n_bytes(shapes))} of draws {kept}."
                )
            draws = checkpoint.opened(shapes) if checkpoint else {} if compact else allocated(shapes)
            if checkpoint:
                checkpoint.restore(chains)
            for stage in range(checkpoint.header["stage"] if checkpoint else 0, len(stages)):
                run, is_stopped = stages[stage], False
                stream = None if draws else _Stream(self, run)
                try:
                    with (
                        _progress(run, progressbar) as report,
                        ThreadPool(min(cores, run.chains), stop) as pool,
                    ):
                        for done in _take_turns(chains, run, draws, stream, pool, checkpoint, stage):
                            report(done)
                except KeyboardInterrupt:
                    is_stopped = True
                    if stream:
                        n_kept = len(stream.records) // run.chains
                    else:
                        n_kept = (min(chain.sweeps for chain in chains) - run.tune) // run.thin
                    if stage:  # the stage before is whole, or fills the slots that this one has not reached
                        run, stream = stages[stage - 1], None
                    elif n_kept < (2 if compact else 1):
                        raise
                    else:
                        run = replace(run, draws=n_kept)
                    warnings.warn(
                        f"Interrupted: keeping {run.draws} of {stages[0].draws} draws per chain.",
                        stacklevel=4,
                    )
                if stream or draws:
                    fit = (
                        stream.fit(run)
                        if stream
                        else self.fit(run, _joined(draws, run.draws, checkpoint is None))
                    )
                if is_stopped:
                    fit = replace(fit, interrupted=True)
                if is_stopped or run is stages[-1] or not _should_go_on(fit):
                    break
        return fit.compact() if compact else fit

    def on_cluster(self, stages: list[Run], compact: bool | None, client: Any) -> FactorFit:
        """Run each chain as one Dask task. A later stage starts again, and ends with the same draws."""
        shapes = _shapes(self.chain(stages[0], 0), stages[0].chains, stages[0].draws)
        draws = allocated(shapes)
        for run in stages:
            for index, chain in enumerate(
                parallel_map(_whole_chain, (self, run), range(run.chains), client=client)
            ):
                for name, array in draws.items():
                    array[index] = chain[name]
            fit = self.fit(run, _joined(draws, run.draws, True))
            if not _should_go_on(fit):
                break
        return fit.compact() if compact or (compact is None and n_bytes(shapes) > COMPACT_BYTES) else fit


def _should_go_on(fit: FactorFit) -> bool:
    """Tell whether the predictions have not mixed, or a scale has not and one more stage could mend that."""
    table = fit.diagnose()
    is_near = table["r_hat"].max() <= _MENDABLE_R_HAT
    return not table.loc["predictions", "converged"] or (is_near and not table["converged"].all())


class _Stream:
    """Makes a compact fit of chains' states as they come, each as a fit of one draw."""

    def __init__(self, sampler: Sampler, run: Run) -> None:
        self.sampler, self.run, self.records = sampler, run, list[Arrays]()
        self.compactor: Any = None

    def add(self, chain: Chain) -> None:
        draws = allocated(_shapes(chain, 1))
        _keep(chain, draws, 0)
        # Rows without ratings come from the prior, and need a seed of their own each time.
        self.last = self.sampler.fit(Run(1, 1, self.run.seed + len(self.records)), draws)
        if self.compactor is None:
            self.compactor = Compactor(self.last.ratings, self.last.parts, self.run)
            self.monitored: Pairs = self.last.monitored_pairs()
        self.compactor.add(self.last.parts, 0)
        self.records.append(self.last.draw_records(self.monitored))
        if len(self.records) <= 4 * self.run.chains:
            self.records[-1]["unexplained"] = self.last.unexplained()

    def fit(self, run: Run) -> FactorFit:
        records = {
            name: by_chain(np.hstack([each[name] for each in self.records[: run.total]]).T, run).T
            for name in ("predictions", "scales")
        }
        records["unexplained"] = np.mean(
            [each["unexplained"] for each in self.records if "unexplained" in each], axis=0
        )
        return self.last.compacted(self.compactor, run, records)


def _shapes(chain: Chain, *leading: int) -> Shapes:
    """Return the shape of each kept array, after the `leading` axes."""
    return {
        name: (*leading, step.by_id[name].n_ids if name in step.by_id else len(array), *array.shape[1:])
        for step in chain.steps
        for name, array in step.state.items()
        if name not in step.unsaved
    }


def _keep(chain: Chain, draws: Arrays, draw: int) -> None:
    for step in chain.steps:
        for name in step.state.keys() & draws.keys():
            side = step.by_id.get(name)
            draws[name][draw, side.codes if side and len(side.codes) < side.n_ids else ...] = step.state[name]


def _advance(chain: Chain, until: int, run: Run, draws: Arrays) -> None:
    """Sweep, and keep every `thin`-th state after `tune` in `draws` (draws, ...)."""
    while chain.sweeps < until:
        chain.sweep()
        n_kept, phase = divmod(chain.sweeps - run.tune, run.thin)
        if n_kept > 0 and phase == 0:
            try:
                _keep(chain, draws, n_kept - 1)
            except KeyboardInterrupt:  # leave no draw half written
                _keep(chain, draws, n_kept - 1)
                raise


def _take_turns(
    chains: list[Chain],
    run: Run,
    draws: Arrays,
    stream: _Stream | None,
    pool: ThreadPool,
    checkpoint: Checkpoint | None,
    stage: int,
) -> Iterator[int]:
    """Advance all chains a leg at a time, and yield the sweeps that each has done."""

    def advance(index: int, until: int) -> None:
        _advance(chains[index], until, run, {name: array[index] for name, array in draws.items()})

    if checkpoint and checkpoint.header["stage"] != stage:  # before the last stage's draws are overwritten
        checkpoint.write(chains, stage, 0)
    done, leg, written = chains[0].sweeps, 1, time.monotonic()
    while done < run.n_sweeps:
        next_kept = run.tune + (max(done - run.tune, 0) // run.thin + 1) * run.thin
        leg = min(leg, (next_kept if stream else run.n_sweeps) - done)
        started, done = time.monotonic(), done + leg
        pool.run(advance, [(index, done) for index in range(run.chains)])
        now = time.monotonic()
        leg = max(1, min(4 * leg, int(leg * _LEG_SECONDS / (now - started + 1e-6))))
        if stream and done == next_kept:
            for chain in chains:
                stream.add(chain)
        yield done
        if checkpoint and (now - written >= checkpoint.every or done == run.n_sweeps):
            checkpoint.write(chains, stage, max(done - run.tune, 0) // run.thin)
            written = time.monotonic()


def _whole_chain(job: tuple[Sampler, Run], index: int) -> Arrays:
    sampler, run = job
    chain = sampler.chain(run, index)
    draws = allocated(_shapes(chain, run.draws))
    _advance(chain, run.n_sweeps, run, draws)
    return draws


def _joined(draws: Arrays, n_kept: int, may_share: bool) -> Arrays:
    """Join the first `n_kept` draws of each chain end to end: in place, or else in arrays of their own."""
    found = {name: array.reshape(-1, *array.shape[2:]) for name, array in draws.items()}
    if not may_share:
        found = allocated({name: array.shape for name, array in found.items()})
    for name, array in draws.items():
        if not may_share or n_kept < array.shape[1]:
            for place, (chain, draw) in enumerate(np.ndindex(len(array), n_kept)):
                found[name][place] = array[chain, draw]
        found[name] = found[name][: len(array) * n_kept]
    return found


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
