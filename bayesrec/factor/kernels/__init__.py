"""The steps of a Gibbs sweep: each module draws one part of the model given the rest."""
