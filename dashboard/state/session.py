"""The workspace that all browser sessions share, and its version for use in cache keys."""

from datetime import date

import streamlit as st

from travelrec import Workspace

Version = tuple[str, str, date]  # The data version, the model name and the current date.


@st.cache_resource(show_spinner=False)
def get_workspace() -> Workspace:
    """Return the process-wide workspace, so that all browser tabs share one copy of the model."""
    return Workspace()


def read_version(workspace: Workspace) -> Version:
    """Return the `Version` of `workspace`, which includes the current date because departures expire."""
    return workspace.queries.get_data_version(), workspace.model().name, date.today()


def read_current_version() -> Version:
    """Return `read_version` of the shared workspace."""
    return read_version(get_workspace())
