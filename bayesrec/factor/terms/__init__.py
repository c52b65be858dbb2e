"""The additive terms of the factor model's latent score."""

from bayesrec.factor.parts import Term
from bayesrec.factor.terms.context import Context
from bayesrec.factor.terms.embeddings import Embeddings
from bayesrec.factor.terms.selection import Selection
from bayesrec.factor.terms.time_effects import TimeEffects

# The default model's terms, in the order of a sweep. The embeddings always come last.
TERMS: list[type[Term]] = [Context, Selection, TimeEffects]

__all__ = ["TERMS", "Embeddings"]
