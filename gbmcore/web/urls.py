"""The server's base path, host names and URLs."""

import ipaddress
import socket
from urllib.parse import urlsplit

import streamlit as st


def get_base_path() -> str:
    """Return the base URL path, as "" or "/some/path"."""
    path = st.get_option("server.baseUrlPath").strip("/")
    return f"/{path}" if path else ""


def build_url(path: str) -> str:
    """Prefix `path`, such as "/sign-in", with the base URL path."""
    return get_base_path() + path


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_private_server() -> bool:
    """Return whether the server is bound to loopback and has no host name for a proxy."""
    return is_loopback(st.get_option("server.address")) and all(map(is_loopback, _get_allowed_hosts()))


def parse_host_name(host_header: str) -> str | None:
    """Return the host name in `host_header` without its port, or None if the header is malformed."""
    try:
        return None if "@" in host_header else urlsplit(f"//{host_header}").hostname
    except ValueError:
        return None


def is_own_name(name: str | None, local_address: str) -> bool:
    """Return whether the host `name` is one of this server's, which prevents DNS rebinding."""
    if is_loopback(name) or name in _get_allowed_hosts():
        return True
    bind_address = st.get_option("server.address")
    if is_loopback(bind_address) or _get_allowed_hosts():
        return False
    return name in (local_address, bind_address.lower(), socket.gethostname().lower())


def get_home_url() -> str:
    """Return the URL to print when the server starts."""
    bind_address = st.get_option("server.address")
    name = socket.gethostname() if bind_address in ("0.0.0.0", "::") else bind_address
    if not is_loopback(bind_address):
        name = next(iter(_get_allowed_hosts()), name)
    scheme = "https" if st.get_option("server.sslCertFile") else "http"
    return (
        f"{scheme}://{f'[{name}]' if ':' in name else name}:{st.get_option('server.port')}{get_base_path()}"
    )


def _get_allowed_hosts() -> list[str]:
    return [name.lower() for name in st.get_option("server.allowedHosts")]
