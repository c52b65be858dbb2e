"""From a log to the weights: hold picks out, count the rest, and fit the logit to what was held out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesrec.choice.counts import Counts, Workers, counted
from bayesrec.choice.held_out import HeldOut
from bayesrec.choice.histories import Histories
from bayesrec.choice.logit import Choices, Logit
from bayesrec.choice.plan import Plan
from bayesrec.choice.products import entries, product
from bayesrec.choice.rivals import sample_rivals
from bayesrec.choice.sampling_error import Replicates, learnt_error
from bayesrec.choice.worth_learning import learnt_worth
from bayesrec.data.events import Events
from bayesrec.runtime.streams import generator
from bayesrec.runtime.workers import batches, parallel_map

PLACES = 128  # picks and rivals of one choice
_BLOCK = 64  # choices in one step of the optimiser
_PROPOSAL_CELLS = 2**22
_REPLICATED = 512  # choices on which the sampling error is measured


class Sample(NamedTuple):
    """Some held-out choices: the `histories`, each one's places (`items`), and the signals of those."""

    histories: Histories
    items: np.ndarray
    choices: Choices


def with_worth(plan: Plan, events: Events) -> Plan:
    """Return `plan` with the worth of kinds and counts learnt, if events differ and it is not set."""
    differ = len(plan.worth.kinds) > 1 or plan.worth.log_counts(events)[events.in_favour].any()
    if not differ or min(plan.worth.values) < 1:
        return plan
    held = replace(plan, worth=replace(plan.worth, exponent=1.0)).held_out(events)
    return replace(plan, worth=learnt_worth(plan.worth, held[0])) if held else plan


def learnt_logits(
    plan: Plan, events: Events, terms: Any, signals: Iterable[str], workers: Workers
) -> tuple[Logit, Logit]:
    """Return the logit for users with a history, and the one for visitors without."""
    parts, setting = plan.held_out(events), plan.setting(terms)
    # Each log is counted through a copy, so that what it caches is freed before the next.
    samples = [
        sampled(part, counted([replace(part.log)], setting, signals, workers)[0], workers.cores)
        for part in parts
    ]
    log = parts[0].log if parts else plan.histories(events)
    in_first = generator(0).permutation(len(log))[log.rows] % 2 == 0
    halves = counted([log.where(in_first), log.where(~in_first)], setting, signals, workers)

    def replicate(_: None, sample: Sample) -> Replicates:
        first, second = (half.values(sample.histories, sample.items) for half in halves)
        return Replicates(first, second, sample.choices.offsets)

    chosen = samples[0][: -(-_REPLICATED // len(samples[0][0].items))] if samples and samples[0] else []
    replicates = parallel_map(replicate, None, chosen, cores=workers.cores)
    everything, logits = [sample for part in samples for sample in part], []
    names = list(halves[0].priors(log, personal=True))
    for personal in (True, False):
        priors = halves[0].priors(log, personal)
        columns = [names.index(name) for name in priors] if not personal else slice(None)
        logit = Logit.learnt(priors, blocks(everything, columns, personal), personal, workers.cores)
        own = []
        for (first, second, offsets), sample in zip(replicates, chosen, strict=True):
            if (rows := _usable(sample, personal)).any():
                own.append(Replicates(first[columns][:, rows], second[columns][:, rows], offsets[rows]))
        logits.append(replace(logit, error=learnt_error(logit, own)))
    return logits[0], logits[1]


def sampled(part: HeldOut, counts: Counts, cores: int | None) -> list[Sample]:
    """Draw rivals for each of the held-out choices, in random order, and read the signals."""
    order, n_items = generator(0).permutation(len(part.histories)), part.log.n_items

    def sample(_: None, rows: slice) -> Sample:
        histories = part.histories.take(order[rows])
        proposal = _proposal(counts, histories)
        items, offsets, shares = sample_rivals(proposal, part.picks[order[rows]], PLACES, rows.start)
        return Sample(histories, items, Choices(counts.values(histories, items), offsets, shares))

    tasks = batches(len(order), min(4 * _BLOCK, max(_PROPOSAL_CELLS // n_items, _BLOCK)))
    return parallel_map(sample, None, tasks if len(order) else [], cores=cores)


def blocks(samples: list[Sample], columns: Any, personal: bool) -> list[Choices]:
    """Return the chosen `columns` of the choices that have a pick, and if `personal` a history, in blocks."""
    found = []
    for sample in samples:
        (values, offsets, shares), usable = sample.choices, np.flatnonzero(_usable(sample, personal))
        for rows in np.array_split(usable, -(-len(usable) // _BLOCK)) if len(usable) else []:
            found.append(Choices(values[columns].take(rows, axis=1), offsets[rows], shares[rows]))
    return [found[index] for index in generator(0).permutation(len(found))]


def _usable(sample: Sample, personal: bool) -> np.ndarray:
    return sample.choices.shares.any(axis=1) & ((sample.histories.lengths > 0) | (not personal))


def _proposal(counts: Counts, histories: Histories) -> np.ndarray:
    """Guess each item's chance (rows, items): popularity lately, the tables, and the user's own picks."""
    state, queries = counts.states["popularity"], histories.queries
    popular = np.exp(0.6 * (state["popularity"] + state.get("trend, medium", 0))) * counts.available
    query = queries["all"] + queries["recent"] if histories.ordered else queries["all"]
    proposal = product(query, counts.states["near" if histories.ordered else "shared"]["table"], None)
    if histories.ordered:
        proposal += product(queries["last"] + queries["recent"], counts.states["follows"]["table"], None)
    proposal *= 2 / (proposal.sum(axis=1, keepdims=True) + np.float32(1e-9))
    proposal += popular / (popular.sum() + np.float32(1e-9))
    if counts.setting.repeats:
        proposal += entries(query, None) * counts.available
    else:
        proposal[histories.rows, histories.items] = 0
    return proposal
