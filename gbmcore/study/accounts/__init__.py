"""Accounts, passwords, invitations and sessions."""
