"""The exceptions that any part of the package may raise."""

OUT_OF_TIME = 75
"""The exit status of a run that a batch system's warning stopped. Its job is to be requeued."""


class HpcArraysError(Exception):
    """The base of the package's errors. Its message says what was wrong and what to do.

    Every instance is also the fitting built-in exception, such as `ValueError`.
    """


class BadValueError(HpcArraysError, ValueError):
    """A value of the right kind that cannot be used."""


class BadTypeError(HpcArraysError, TypeError):
    """A value of the wrong kind."""


class MissingFileError(HpcArraysError, FileNotFoundError):
    """An input that is not there."""


class ExistingFileError(HpcArraysError, FileExistsError):
    """An output that would replace something without permission."""


class StorageError(HpcArraysError, OSError):
    """A file that cannot be read or written."""


class TooLargeError(HpcArraysError, MemoryError):
    """Work that cannot fit in memory."""


class UnavailableError(HpcArraysError, RuntimeError):
    """Something that this machine or installation cannot do."""


class DeadlineError(HpcArraysError, TimeoutError):
    """Something that was waited for and did not come."""


class WorkerLostError(HpcArraysError, ConnectionError):
    """A worker that has gone, with what it held."""


class NonFiniteError(HpcArraysError, FloatingPointError):
    """A run whose values have overflowed."""


class NotConvergedError(HpcArraysError, RuntimeError):
    """A run that ended before it reached its tolerance."""


class Interrupted(HpcArraysError, RuntimeError):
    """A run that a signal stopped, once its checkpoint was written."""

    exit_status = 1
