"""How latent scores become ratings."""

from bayesrec.factor.likelihoods.gaussian import Gaussian
from bayesrec.factor.likelihoods.ordinal import Ordinal

LIKELIHOODS: dict[str, type[Ordinal | Gaussian]] = {"ordinal": Ordinal, "gaussian": Gaussian}
