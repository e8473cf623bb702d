import socket
import threading
from types import SimpleNamespace

import pytest
from django.db import connection, transaction

from dashboard.queries.askers import Asker, ClientGoneError
from dashboard.queries.supervision import OutOfTimeError, supervised

COUNT = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < %s) SELECT count(*) FROM up"


def count_to(last):
    with transaction.atomic(), connection.chunked_cursor() as cursor:
        cursor.execute(COUNT, [last])
        return cursor.fetchone()[0]


def test_a_query_is_stopped_by_the_budget_or_the_client_and_the_connection_stays_usable(db):
    with pytest.raises(OutOfTimeError), supervised(0.1, None):
        count_to(10**9)
    ours, theirs = socket.socketpair()
    asker = Asker(SimpleNamespace(META={"gunicorn.socket": ours}))
    with ours, theirs:
        with supervised(600, asker):
            assert count_to(10**5) == 10**5
        threading.Timer(0.1, theirs.close).start()
        with pytest.raises(ClientGoneError), supervised(600, asker):
            count_to(10**9)
    assert count_to(10**5) == 10**5
