"""Rounds and their models, assignments, queues, verdicts and adjudication."""
