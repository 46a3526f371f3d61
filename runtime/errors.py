"""What tilepick raises. A message names the cause and the remedy in one line."""

from collections.abc import Iterable


class TilepickError(Exception):
    """This is the base of every error that tilepick raises on purpose."""


class InputError(TilepickError, ValueError):
    """An argument, a data folder or an outside file cannot be used."""


class ZeroSizeError(InputError):
    """A size is 0, so there is no work and nothing to pick."""


class ModelError(TilepickError):
    """A model folder is missing, damaged, or written by a newer tilepick."""


class DeviceError(TilepickError):
    """A device, its driver or its compiler is missing or has failed."""


class CaptureError(TilepickError):
    """A launch cannot be replayed as a graph."""


class NoKernelError(TilepickError, LookupError):
    """No kernel in the pool can run the problem."""


class TilepickWarning(UserWarning):
    """A pick rests on less than a model trained for this device."""


def unknown(what: str, value: object, choices: Iterable[str]) -> InputError:
    """Return the error for a value outside a fixed set."""
    return InputError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def last_words(text: str, most: int) -> str:
    """Return the end of some output, on one line.

    A compiler's message, or a program's, ends with its point.
    """
    return " ".join(text.split())[-most:]
