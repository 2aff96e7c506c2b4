"""Failures that a user can mend. The command line prints each as one line, with no traceback."""


class InputError(ValueError):
    """A file or setting is unusable. The message names it and says what to do."""


class DivergedError(RuntimeError):
    """Training reached a loss or a weight that is not finite."""


def require_positive(**settings: float | None) -> None:
    """Refuse any setting that is given and is not above zero."""
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise InputError(f"{name}={value} is not positive; raise it above 0.")
