"""The Quality page: metrics of the last evaluation, live evaluation, judgement counts and the loss curve."""

import pandas as pd
import streamlit as st

from travelrec import Evaluation
from travelrec.dashboard.components import messages, query_widgets, training_controls
from travelrec.dashboard.plots import charts
from travelrec.dashboard.state import query_params, session
from travelrec.text import format_count

_VERDICT_TITLES = {
    "better": "Better than popularity",
    "no better": "No better than popularity",
    "too little data": "Too little data to tell",
}
_METRIC_DESCRIPTIONS = {
    "ndcg": "How high the held-out bookings stand in the list: 1 is all at the top.",
    "recall": "The share of held-out bookings that are in the list.",
    "hit_rate": "The share of travellers with at least one held-out booking in their list.",
    "coverage": "The share of the catalog that is in anyone's list.",
}


def render_page() -> None:
    if not messages.check_data_loaded() or not (facts := training_controls.get_facts_or_prompt_training()):
        return
    queries = session.get_workspace().queries
    is_stale = training_controls.render_stale_warning()
    evaluation = queries.load_last_evaluation()
    _render_verdict(evaluation)
    model_column, judgement_column, loss_column = st.columns(3, gap="large")
    with judgement_column:
        _render_judgement_counts()
    with loss_column:
        messages.render_heading("Its training curve")
        messages.render_caption("LightGCN's loss. It should fall and level off.")
        charts.render_loss_curve(queries.get_training_losses())
    if evaluation and evaluation.models:
        _render_model_metrics(evaluation)
        _render_calibration_and_bias(evaluation)
    with model_column:
        messages.render_heading("The model in use")
        messages.render_caption(facts.name)
        if is_stale:
            _render_live_evaluation()
        else:
            messages.render_notice(
                "No booking has arrived since it was trained. As they do, it is judged on them here."
            )


def _render_verdict(evaluation: Evaluation | None) -> None:
    """Render the verdict of `evaluation`, with a warning if it does not apply to the active model."""
    if evaluation is None:
        messages.render_notice(
            "An evaluation hides the latest bookings, trains without them, and checks the lists against them.",
            title="Not evaluated yet",
        )
        training_controls.render_evaluate_button()
        return
    workspace, summary = session.get_workspace(), " ".join([evaluation.sentence, *evaluation.causes])
    is_model_current = workspace.queries.matches_active_model(evaluation)
    is_data_current = workspace.queries.matches_stored_data(evaluation)
    if is_model_current:
        messages.render_notice(summary, _get_severity(evaluation), _VERDICT_TITLES[evaluation.verdict])
        scope = "The figures are for the data and settings of the model in use, trained without the held-out bookings."
    elif is_data_current and workspace.model_is_stale():
        scope = "The figures are for a model trained afresh on today's data, which makes none of your lists."
        messages.render_notice(f"{scope} {summary}", "caution", "The model in use is older than the one evaluated")
    else:
        scope = "The figures are for other data or settings than those of the model in use."
        messages.render_notice(f"{scope} {summary}", "caution", "The model in use has not been evaluated")
    with st.container(horizontal=True, vertical_alignment="center"):
        messages.render_caption(f"{scope if is_model_current else ''} {evaluation.method}")
        if not (is_model_current and is_data_current):
            training_controls.render_evaluate_button("Evaluate again", evaluation.level)


def _get_severity(evaluation: Evaluation) -> messages.Severity:
    return "good" if evaluation.verdict == "better" else "caution"


def _render_live_evaluation() -> None:
    evaluation = _run_live_evaluation(session.read_current_version())
    messages.render_notice(f"Judged on {evaluation.split}. {evaluation.sentence}", _get_severity(evaluation))


@st.cache_data(max_entries=1, show_spinner="Judging it on the bookings that have arrived since")
def _run_live_evaluation(version: session.Version) -> Evaluation:
    return session.get_workspace().evaluate(live=True)


def _render_judgement_counts() -> None:
    messages.render_heading("Your thumbs")
    up_count, down_count, user_count = session.get_workspace().queries.count_judgements()
    if up_count + down_count:
        up_fraction = up_count / (up_count + down_count)
        messages.render_notice(
            f"{up_count:,} up and {down_count:,} down, on the lists of {format_count(user_count, 'traveller')}: "
            f"{up_fraction:.0%} up.",
            progress_fraction=up_fraction,
        )
        messages.render_caption("They are for whichever model was in use when each was given.")
    else:
        messages.render_notice("None yet. On the Travellers page, Review takes you through a random sample of lists.")


def _render_model_metrics(evaluation: Evaluation) -> None:
    left_column, right_column = st.columns(2, gap="large")
    with left_column:
        with st.container(horizontal=True, vertical_alignment="center"):
            messages.render_heading("Models of the evaluation")
            metric = next((name for name in _METRIC_DESCRIPTIONS if name == query_params.get_value("metric")), "ndcg")
            query_widgets.render_widget(
                st.segmented_control, "Metric", "metric", metric, options=_METRIC_DESCRIPTIONS,
                format_func=Evaluation.METRIC_TITLES.__getitem__, required=True, label_visibility="collapsed",
            )  # fmt: skip
        messages.render_caption(f"{_METRIC_DESCRIPTIONS[metric]} Lines are 95% intervals.")
        metrics = evaluation.table()
        charts.render_model_comparison(
            metrics[metrics["metric"] == metric],
            evaluation.model,
            f"{Evaluation.METRIC_TITLES[metric]}@{evaluation.k}",
            ".3~f",
        )
    with right_column:
        messages.render_heading("By length of history")
        messages.render_caption("Whether the lists also work for those who have booked little or nothing.")
        charts.render_metric_by_history_length(
            pd.DataFrame(evaluation.by_history),
            list(dict.fromkeys([evaluation.model, "LightGCN", "popularity"])),
            f"NDCG@{evaluation.k}",
        )


def _render_calibration_and_bias(evaluation: Evaluation) -> None:
    """Render the confidence calibration and the popularity bias of `evaluation`."""
    left_column, right_column = st.columns(2, gap="large")
    with left_column:
        messages.render_heading("Can the confidence be trusted?")
        if evaluation.calibration:
            messages.render_caption("Points on the dashed line came true as often as predicted.")
            charts.render_calibration(pd.DataFrame(evaluation.calibration))
        else:
            messages.render_notice(
                "There are too few travellers to check it on, or no ranker, so there is no confidence to show."
            )
    with right_column:
        messages.render_heading("Leaning on popular places")
        messages.render_caption("The share of the lists that the most booked tenth of the catalog fills.")
        metrics = evaluation.table()
        charts.render_model_comparison(
            metrics[metrics["metric"] == "popular_share"], evaluation.model, "Share of the lists", "%"
        )
