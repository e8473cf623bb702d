"""Scheduled work: one job, and two runners for it."""
