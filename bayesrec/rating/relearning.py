"""When `update` of a closed-form model learns its few shared weights or variances again."""

_FEW_RATINGS = 20_000  # below this, learning is quick, and single ratings still move what is learnt
_STALE_SHARE = 0.02  # so few more ratings move it by a seventh of its standard error


def is_relearning_due(n_ratings: int, n_stale: int) -> bool:
    """Tell whether to refit, when `n_stale` of `n_ratings` have come since the last time."""
    return n_ratings < _FEW_RATINGS or n_stale > _STALE_SHARE * n_ratings
