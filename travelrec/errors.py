"""The exception types of travelrec, and validation helpers. Callers distinguish errors by type, never by message."""

import errno
import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, cast


class TravelrecError(Exception):
    """The base class of errors that the user can fix. The message gives the cause and the remedy."""


class BadInputError(TravelrecError):
    """A file, an option or a value is invalid."""


@dataclass(frozen=True)
class Question:
    """An ambiguity in an input file, or a confirmation, that the user must resolve with an option."""

    topic: Literal["column", "kind", "dates", "decimal", "encoding", "status", "confirm"]
    cause: str
    remedy: str  # Names the command-line options.
    subjects: tuple[str, ...] = ()  # The unrecognized status values.


class UnsettledError(BadInputError):
    """A command aborted without changes, because it has unresolved `questions`."""

    def __init__(self, *questions: Question) -> None:
        super().__init__(" ".join(f"{question.cause} {question.remedy}" for question in questions))
        self.questions = questions


class NotFoundError(TravelrecError):
    """The requested user, destination or model does not exist."""


class NoModelError(NotFoundError):
    """The workspace has no trained model."""


class UnavailableError(TravelrecError):
    """The store or a saved file is unreachable, not writable or not parsable."""


class CorruptModelError(UnavailableError):
    """The model file is corrupt. Retraining replaces it."""


class CorruptJournalError(UnavailableError):
    """The undo journal is corrupt, so a change cannot be undone. The stored data is unaffected."""


class BusyError(TravelrecError):
    """The call conflicts with a concurrent command. A retry may succeed."""


# The exception types that are reported as a one-line message, without a traceback.
USER_FACING_ERRORS = (TravelrecError, OSError, MemoryError, UnicodeError)


def format_error(error: Exception) -> str:
    """Return the one-line message for `error`, an instance of one of `USER_FACING_ERRORS`."""
    if isinstance(error, MemoryError):
        return "Out of memory. Previously saved data is unchanged."
    if isinstance(error, UnicodeError):
        return f"Text is not valid UTF-8: {error}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. Previously saved data is unchanged; free disk space and retry."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def require(condition: object, message: str) -> None:
    """Raise `BadInputError` with `message` if `condition` is falsy."""
    if not condition:
        raise BadInputError(message)


def require_known_options(option_names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise `BadInputError` for the first of `option_names` that is not in `valid_names`."""
    for name in option_names:
        require(name in valid_names, f"Unknown option {name!r}. Valid options: {', '.join(valid_names)}.")


def reject_unknown_keywords[F: Callable](target: F) -> F:
    """Decorate the function or class `target`, so that an unknown keyword raises `BadInputError`, not `TypeError`."""
    parameters = inspect.signature(target).parameters.values()
    valid_names = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_POSITIONAL]
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]

    @functools.wraps(function)
    def call_with_validation(*args: Any, **kwargs: Any) -> Any:
        require_known_options(kwargs, valid_names)
        return function(*args, **kwargs)

    if isinstance(target, type):
        target.__init__ = call_with_validation  # type: ignore[misc]
        return cast(F, target)
    return cast(F, call_with_validation)
