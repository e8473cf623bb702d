"""The routes of reports and alerts."""
