"""Runs long jobs in a background thread, since any widget event or reload interrupts a page's script."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import streamlit as st

from travelrec.errors import USER_FACING_ERRORS, format_error
from travelrec.progress import Progress

JobFunction = Callable[[Progress], Iterator[str]]  # Yields a message for each completed step.


@dataclass(frozen=True)
class Retry:
    """A job that repeats a rejected step with the user's confirmation."""

    button_label: str
    title: str
    function: JobFunction


class ConfirmationRequiredError(Exception):
    """Raised by a step that needs confirmation. The page shows `message` with a button that starts `retry`."""

    def __init__(self, message: str, retry: Retry) -> None:
        super().__init__(message)
        self.retry = retry


@dataclass
class Job:
    """The status of one job. The job's thread writes the fields, and pages poll them."""

    title: str
    current_task: str = "Starting"
    progress_fraction: float = 0.0
    step_messages: list[str] = field(default_factory=list)
    error: str | None = None
    retry: Retry | None = None  # Set if `error` is a confirmation request.
    is_running: bool = True

    def execute_steps(self, function: JobFunction) -> None:
        """Exhaust `function`, recording its messages. An exception is stored in `error` and not propagated."""
        try:
            for message in function(self._update_progress):
                self.step_messages.append(message)
        except ConfirmationRequiredError as error:
            self.error, self.retry = str(error), error.retry
        except USER_FACING_ERRORS as error:
            self.error = format_error(error)
        except Exception:
            logging.getLogger(__name__).exception("%s failed", self.title)
            self.error = "An unexpected error occurred. The traceback is in the dashboard's terminal."
        finally:
            self.is_running = False

    def _update_progress(self, task: str, completed_count: int, total_count: int) -> None:
        self.current_task = task
        self.progress_fraction = min(1, completed_count / total_count) if total_count else 0.0


class Worker:
    """Runs one job at a time for all browser tabs."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        job = self.job
        return job is not None and job.is_running

    def start_job(self, title: str, function: JobFunction) -> bool:
        """Run `function` in a new thread and return True, or return False if a job is already running."""
        with self._lock:
            if self.is_busy:
                return False
            self.job = Job(title)
            threading.Thread(target=self.job.execute_steps, args=[function], daemon=True).start()
            return True

    def clear_finished_job(self) -> None:
        with self._lock:
            if not self.is_busy:
                self.job = None


@st.cache_resource(show_spinner=False)
def get_worker() -> Worker:
    return Worker()
