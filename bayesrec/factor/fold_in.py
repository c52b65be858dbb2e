"""Taking in new ratings without refitting: within each stored draw, only what they touch is redrawn."""

from collections.abc import Sequence

import numpy as np

from bayesrec.factor.design import Design
from bayesrec.factor.parts import Part
from bayesrec.factor.sweep import Chain
from bayesrec.posterior.model import Run
from bayesrec.runtime.workers import batches, parallel_map

_SWEEPS = 16  # by then the start is forgotten, to within Monte Carlo error
_CELLS = 2**21  # ratings and embeddings' entries, over the draws that are updated side by side
_UPDATE_STREAM = 2**32 + 1  # beyond any chain's


def folded_in(parts: Sequence[Part], design: Design, run: Run, size: int, cores: int | None) -> list[Part]:
    """Return `parts` with the free users and items of `design` redrawn. Embeddings have this `size`."""

    def redraw(_: None, batch: slice) -> list:
        draws, path = np.arange(batch.start, batch.stop), (_UPDATE_STREAM, len(design.ratings), batch.start)
        chain = Chain(design.copied(len(draws)), parts, run.seed, path, draws=draws)
        for _sweep in range(_SWEEPS):
            chain.sweep()
        return [step.redrawn() for step in chain.steps]

    cells = len(design) + (len(design.users.codes) + len(design.items.codes)) * size
    steps = parallel_map(
        redraw, None, batches(run.total, min(_CELLS // cells, -(-run.total // 2))), cores=cores
    )
    return [
        part.folded_in(design, list(own)) for part, own in zip(parts, zip(*steps, strict=True), strict=True)
    ]
