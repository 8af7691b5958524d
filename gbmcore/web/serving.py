"""Starting the server, and access to the study that it serves."""

import os
import ssl
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import click
from streamlit.web import cli as streamlit_cli

from gbmcore.demo.preparation import PATIENT_COUNT, prepare_demo
from gbmcore.errors import InvalidInputError
from gbmcore.study.accounts.sessions import ANONYMOUS
from gbmcore.study.handle import Study, open_study
from gbmcore.web.urls import is_loopback, is_private_server, parse_host_name

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries app.py, pages/ and .streamlit/ inside the package; a checkout has them beside it.
APP_DIRECTORY = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parent
DEMO_DIRECTORY = Path("data", "demo")
# Streamlit imports app.py itself, so its settings are passed as environment variables.
STUDY_VARIABLE = "GBM_STUDY"
PLAIN_HTTP_VARIABLE = "GBM_ALLOW_PLAIN_HTTP"


def serve(
    study_directory: Path,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    names: Sequence[str] = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    allow_plain_http: bool = False,
    base_path: str = "",
    open_browser: bool = True,
) -> None:
    """Serve `study_directory` until interrupted. `port` defaults to the first free one from 8501.

    `names` are the DNS names by which browsers reach the server, directly or through a proxy.
    """
    if tls_cert or tls_key:
        _require_certificate(tls_cert, tls_key)
    if invalid_names := [name for name in names if parse_host_name(name) != name.lower()]:
        raise InvalidInputError(
            f"Give --name a host name alone, with no scheme, port or path, and not {invalid_names[0]}.",
            code="invalid_host_name",
        )
    require_encryption(host, encrypted=tls_cert is not None or allow_plain_http)
    os.environ[STUDY_VARIABLE] = str(open_study(study_directory).folder)
    os.environ[PLAIN_HTTP_VARIABLE] = "1" if allow_plain_http else ""
    options = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": base_path.strip("/"),
        "server.sslCertFile": tls_cert,
        "server.sslKeyFile": tls_key,
        "server.headless": None if open_browser else True,
        "browser.gatherUsageStats": False,  # an environment variable would override config.toml
    }
    flags = [f"--{key}={value}" for key, value in options.items() if value is not None]
    if names:
        flags += [f"--server.allowedHosts={name}" for name in (*names, "localhost", "127.0.0.1", "::1")]
    with suppress(click.Abort):  # Ctrl+C
        streamlit_cli.main(["run", str(APP_DIRECTORY / "app.py"), *flags], standalone_mode=False)


def serve_demo(
    *,
    port: int | None = None,
    folder: Path | None = None,
    patients: int | None = None,
    open_browser: bool = True,
) -> None:
    """Serve the simulated study on the loopback interface, creating it on first use."""
    study = prepare_demo(folder or DEMO_DIRECTORY, patients=patients or PATIENT_COUNT)
    serve(study.folder, port=port, open_browser=open_browser)


def require_encryption(host: str, *, encrypted: bool) -> None:
    if not is_loopback(host) and not encrypted:
        raise InvalidInputError(
            f"Serving on {host} would send passwords and patient data over the network unencrypted. Give "
            "--tls-cert and --tls-key, or --allow-plain-http if a TLS proxy is the only way in.",
            code="encryption_required",
        )


def _require_certificate(cert: Path | None, key: Path | None) -> None:
    if cert is None or key is None:
        raise InvalidInputError("TLS needs both --tls-cert and --tls-key.", code="incomplete_tls_options")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InvalidInputError(
            f"{cert} and {key} must be a PEM certificate and its key, with no passphrase. ({error})",
            code="invalid_certificate",
        ) from error


@cache
def open_served_study() -> Study:
    """Open this server's study as the operator, for start-up and background jobs. Requests never use it."""
    directory = os.environ.get(STUDY_VARIABLE)
    return open_study(Path(directory)) if directory else prepare_demo(DEMO_DIRECTORY)


@cache
def get_served_study() -> Study:
    """Return this server's study with no roles, for requests that are not authenticated yet."""
    return open_served_study().with_user(ANONYMOUS)


def is_role_picker_enabled() -> bool:
    return is_private_server() and get_served_study().settings.simulated


@cache
def get_cookie_name(study: Study) -> str:
    """Return a cookie name unique to `study`, because browsers share cookies between a host's ports."""
    return f"gbm_{study.settings.key[:12]}"
