"""The entry script, which Streamlit reruns on every page load and widget event."""

from pathlib import Path

import streamlit as st

from travelrec.dashboard.components import job_controls, messages
from travelrec.dashboard.state import query_params
from travelrec.dashboard.views import adhoc_user, campaign, data, destinations, quality, travellers
from travelrec.errors import USER_FACING_ERRORS, format_error

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><path fill="#12808a" d="M2 11 22 2l-9 20-2-9z"/></svg>'
)

st.set_page_config("travelrec", _ICON, layout="wide")
st.logo(_ICON)
st.html(Path(__file__).with_name("style.css"))
pages = {
    "travellers": st.Page(travellers.render_page, title="Travellers", default=True),
    "try": st.Page(adhoc_user.render_page, title="Try a traveller", url_path="try"),
    "destinations": st.Page(destinations.render_page, title="Destinations", url_path="destinations"),
    "campaign": st.Page(campaign.render_page, title="Campaign", url_path="campaign"),
    "quality": st.Page(quality.render_page, title="Quality", url_path="quality"),
    "data": st.Page(data.render_page, title="Data", url_path="data"),
}
st.session_state["pages"] = pages
page = st.navigation(list(pages.values()), position="top")
query_params.enter_page(page.url_path or "travellers")
with st.container(key="top"):  # Always rendered, so that later elements keep their index in the element tree.
    job_controls.render_status()
try:
    page.run()
except USER_FACING_ERRORS as error:
    messages.render_notice(format_error(error), "problem")
    with st.container(horizontal=True):
        st.button("Try again")
        if st.query_params:
            st.button("Start afresh", on_click=st.query_params.clear)
