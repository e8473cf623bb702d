"""The Django project. Importing this package imports no Django, so that `headroom report` starts at once."""

__version__ = "0.1.0"
