#!/usr/bin/env python3
"""headroom's commands, and Django's own."""

import sys

from dashboard.cli import main

if __name__ == "__main__":
    sys.exit(main(with_django_commands=True))
