"""The Campaign page: bulk recommendations for the selected users, with an exposure cap per destination."""

from collections.abc import Iterator
from functools import partial

import streamlit as st

from travelrec import Options
from travelrec.dashboard.components import filters, job_controls, messages, query_widgets, training_controls
from travelrec.dashboard.plots import charts
from travelrec.dashboard.state import query_params, session
from travelrec.dashboard.state.campaign_cache import Campaign, CampaignCache
from travelrec.progress import Progress
from travelrec.text import format_count, format_place_name

DEFAULT_K, MAX_K = 3, 20
DEFAULT_MAX_SHARE_PERCENT = 20
MAX_CHART_DESTINATIONS = 20


@st.cache_resource(show_spinner=False)
def _get_cache() -> CampaignCache:
    return CampaignCache(session.get_workspace())


def render_page() -> None:
    if not messages.check_data_loaded() or not training_controls.get_facts_or_prompt_training():
        return
    training_controls.render_stale_warning()
    query_params.set_defaults(k=[str(DEFAULT_K)], share=[str(DEFAULT_MAX_SHARE_PERCENT)])
    messages.render_heading("A campaign")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        filters.render_user_conditions()
        k = query_widgets.render_number_input("Offers each", "k", 1, MAX_K, width=140) or DEFAULT_K
        max_share_percent = query_widgets.render_number_input(
            "Any place in at most, % of lists", "share", 1, 100, step=5, width=205
        )
        filters.render_controls(session.get_workspace().queries.get_filter_choices(), "visible")
    filters.render_active_filters()
    ignore_consent = filters.render_consent_toggle()
    with messages.display_errors():
        max_share = max_share_percent / 100 if max_share_percent else None
        options = filters.read_options() | Options(max_share=max_share, ignore_consent=ignore_consent)
        campaign = _get_cache().get_campaign(k, options)
        if not campaign:
            messages.render_caption(
                "Each traveller gets their best offers, and no place goes to more than its share of them."
            )
        elif campaign.version is None:
            messages.render_notice(
                "The data, the model or the date has changed since this campaign was made. "
                "Its figures may be out of date, and a download makes it again.",
                "caution",
            )
        if not campaign or campaign.version is None:
            campaign_job = partial(_build_campaign, _get_cache(), k, options)
            job_controls.render_button("Make the campaign", "The campaign", campaign_job, type="primary")
        if campaign:
            _render_campaign(campaign)


def _build_campaign(cache: CampaignCache, k: int, options: Options, progress: Progress) -> Iterator[str]:
    campaign = cache.build_campaign(k, options, progress)
    yield (
        f"The campaign has {format_count(campaign.recommendation_count, 'offer')} "
        f"for {format_count(campaign.list_count, 'traveller')}."
    )


def _render_campaign(campaign: Campaign) -> None:
    if campaign.warning:
        messages.render_notice(campaign.warning, "caution")
    if campaign.destination_counts is None or not campaign.recommendation_count:
        messages.render_notice(campaign.short_list_reason, "caution", "There is nothing to send")
        return
    shares = (campaign.destination_counts / campaign.list_count).sort_values(ascending=False)
    exposure = shares.rename("share").reset_index()
    charts.render_metrics(
        {
            "Travellers": f"{campaign.list_count:,}",
            "Offers": f"{campaign.recommendation_count:,}",
            "Destinations": f"{len(exposure):,}",
            "Largest share": f"{exposure['share'].iloc[0]:.1%}",
        }
    )
    if campaign.short_list_reason:
        messages.render_notice(
            f"Not everyone has {format_count(campaign.k, 'offer')}. {campaign.short_list_reason}", "caution"
        )
    st.download_button(
        "Download CSV",
        partial(_get_cache().read_csv, campaign.k, campaign.options),
        "campaign.csv",
        "text/csv",
        on_click="ignore",
        type="primary",
        icon=":material/download:",
    )
    chart_column, preview_column = st.columns([2, 3], gap="large")
    with chart_column:
        messages.render_heading("The spread")
        has_unique_name = ~exposure["destination"].duplicated(keep=False)
        labels = exposure["destination"].where(has_unique_name, exposure["destination_id"]).map(format_place_name)
        charts.render_exposure(
            exposure.assign(destination=labels).head(MAX_CHART_DESTINATIONS), campaign.options["max_share"]
        )
    with preview_column:
        messages.render_heading("The first rows")
        if campaign.preview is None:
            messages.render_caption("Make the campaign again to see them.")
        else:
            st.dataframe(campaign.preview.dropna(axis=1, how="all"), hide_index=True, height=460, placeholder="")
