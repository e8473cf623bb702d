"""The pages of reports and alerts."""
