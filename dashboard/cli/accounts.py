"""The commands for users and tokens."""

from argparse import Namespace

from dashboard.cli.database import database


def create_token(arguments: Namespace) -> None:
    with database():
        from dashboard.access import logins

        print(logins.create_token(arguments.user))
