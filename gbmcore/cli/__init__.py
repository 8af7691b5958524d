"""The `gbm` command, which wraps the library."""

from gbmcore.cli.main import app

__all__ = ["app"]
