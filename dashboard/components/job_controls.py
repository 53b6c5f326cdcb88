"""Buttons that start background jobs, and the status display of the current job."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from travelrec.dashboard.components import messages
from travelrec.dashboard.state.background_jobs import Job, JobFunction, get_worker

POLL_INTERVAL_SECONDS = 0.5


def render_button(
    label: str, title: str, function: JobFunction, on_start: Callable[[], None] = lambda: None, **widget_options: Any
) -> None:
    """Render a button that runs `function` as the job `title`, and calls `on_start` once the job has started."""

    def start_job() -> None:
        if get_worker().start_job(title, function):
            on_start()

    is_disabled = widget_options.pop("disabled", False) or get_worker().is_busy
    st.button(label, on_click=start_job, disabled=is_disabled, **widget_options)


def render_status() -> None:
    """Render the progress of the running job, or the result of the last finished job."""
    if (job := get_worker().job) is None:
        return
    with st.container(key="work"):
        if job.is_running:
            _render_progress(job)
        else:
            _render_result(job)


@st.fragment(run_every=POLL_INTERVAL_SECONDS)
def _render_progress(job: Job) -> None:
    if not job.is_running:
        st.rerun()
    text = " ".join([*job.step_messages, f"{job.title}: {job.current_task}…"])
    messages.render_notice(text, progress_fraction=job.progress_fraction)


def _render_result(job: Job) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        if job.retry:
            messages.render_notice(" ".join([*job.step_messages, job.error or ""]), "caution")
            render_button(job.retry.button_label, job.retry.title, job.retry.function)
        else:
            error_messages = [f"{job.title} failed. {job.error}"] if job.error else []
            messages.render_notice(" ".join([*job.step_messages, *error_messages]), "problem" if job.error else "good")
        st.button("Dismiss", type="tertiary", on_click=get_worker().clear_finished_job)
