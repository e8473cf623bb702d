"""Scheduled emails, and alerts."""
