"""Electron-dense deposits and lamellation along the capillary wall."""
