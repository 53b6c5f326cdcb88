"""The Streamlit dashboard. It renders results from the Python API, and imports torch only to train or evaluate."""
