"""Run a page inside the real shell, with no server and no browser."""

from functools import cache

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash


def _run_app(study):
    from gbmcore.web.shell import show_app

    show_app(study)


@cache
def _get_component_manager():
    """Return one shared manager. AppTest would scan every installed package again for each page."""
    manager = BidiComponentManager()
    manager.discover_and_register_components(start_file_watching=False)
    return manager


def run_page(name, study, *, query=None):
    """Return the AppTest of the page `name`, after one run as the user of `study`."""
    app = AppTest.from_function(_run_app, args=(study,), default_timeout=120)
    app._bidi_component_manager = _get_component_manager()
    app._page_hash = calc_hash(name)  # switch_page() would first need a run of the landing page
    app.query_params.update({key: str(value) for key, value in (query or {}).items()})
    app.run()
    assert not app.exception, "\n".join([app.exception[0].message, *app.exception[0].stack_trace])
    return app
