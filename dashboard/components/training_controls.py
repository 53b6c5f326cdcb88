"""Model status notices, and the buttons that start training and evaluation jobs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import streamlit as st

from travelrec import CorruptModelError, Facts, NoModelError, Settings, UnsettledError, Workspace
from travelrec.dashboard.components import job_controls, messages
from travelrec.dashboard.state import session
from travelrec.dashboard.state.background_jobs import ConfirmationRequiredError, Retry
from travelrec.options import Level
from travelrec.progress import Progress


def get_facts_or_prompt_training() -> Facts | None:
    """Return the active model's facts. For a missing or corrupt model, render a training button and return None."""
    try:
        return session.get_workspace().model()
    except NoModelError:
        messages.render_notice(
            "Lists are made by a model that is trained on the bookings.", title="There is no model yet"
        )
    except CorruptModelError:
        messages.render_notice(
            "The bookings are intact. Train a new model to replace it.", "problem", "The model is corrupt"
        )
    render_train_button("Train now")
    return None


def render_stale_warning() -> bool:
    """Return whether the active model is stale, and if so render a warning with a training button."""
    if not session.get_workspace().model_is_stale():
        return False
    with st.container(horizontal=True, vertical_alignment="center"):
        messages.render_notice(
            "The model is older than the data. Histories are current; train again to learn from what changed.",
            "caution",
        )
        render_train_button("Train again")
    return True


def render_train_button(label: str, is_primary: bool = True) -> None:
    training_job = partial(run_training, session.get_workspace())
    job_controls.render_button(label, "Training", training_job, type="primary" if is_primary else "secondary")


def render_evaluate_button(label: str = "Evaluate now", level: Level = "destination") -> None:
    job_controls.render_button(label, "Evaluating", partial(_run_evaluation, session.get_workspace(), level))


def run_training(workspace: Workspace, progress: Progress, is_confirmed: bool = False) -> Iterator[str]:
    """Train with the active model's settings, except `as_of`, which applies to one training only."""
    try:
        settings = replace(workspace.read_last_settings(), as_of=None)
    except CorruptModelError:
        settings = Settings()
    try:
        facts = workspace.train(settings, progress, yes=is_confirmed)
    except UnsettledError as error:
        cause = " ".join(question.cause for question in error.questions)
        retry = Retry("Train anyway", "Training", partial(run_training, workspace, is_confirmed=True))
        raise ConfirmationRequiredError(f"Training needs your confirmation. {cause}", retry) from error
    yield f"Trained {facts.name}."


def _run_evaluation(workspace: Workspace, level: Level, progress: Progress) -> Iterator[str]:
    workspace.evaluate(level, progress=progress)
    yield "The evaluation is done. Its figures are on the Quality page."
