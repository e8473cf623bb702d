"""The routes that look back and ahead: changes, usage and the forecast."""
