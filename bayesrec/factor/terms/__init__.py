"""The additive terms of the factor model's latent score."""

from bayesrec.factor.parts import Term
from bayesrec.factor.terms.embeddings import Embeddings
from bayesrec.factor.terms.time_effects import TimeEffects

# The default model's terms, in the order of a sweep. The embeddings always come last.
TERMS: list[type[Term]] = [TimeEffects]

__all__ = ["TERMS", "Embeddings"]
