"""What bayesrec raises and warns about."""


class InputError(ValueError):
    """Data, a file or a setting that can't be used. The message names the cause and the way out."""


class ConvergenceWarning(UserWarning):
    """The chains disagree or hold too few effective draws, so intervals may be off."""


class DataWarning(UserWarning):
    """Some of the input was left out, such as blank or repeated ratings. The message says how much."""
