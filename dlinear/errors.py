"""What dlinear raises and warns with. Every message names the cause and what to do."""


class DataError(ValueError):
    """The data cannot give a right answer as it stands."""


class OptionError(ValueError):
    """An option has a wrong value, or cannot be honoured together with another."""


class ClusterError(RuntimeError):
    """The cluster cannot run the work."""


class FitWarning(UserWarning):
    """The fit finished, but some coefficients are not ordinary estimates."""


class ConvergenceWarning(FitWarning):
    """The fit stopped short of an optimum."""
