"""The server, authentication, navigation, viewer and views: the only package that imports Streamlit."""
