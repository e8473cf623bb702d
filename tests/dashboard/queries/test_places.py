import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dashboard.queries import places
from dashboard.queries.askers import ClientGoneError
from dashboard.queries.places import MOST_RUNNING, MOST_WAITING, MOST_WAITING_PER_USER, BusyError, Places
from tests.support.servers import eventually


class Line:
    """Work that holds its place until it is told to finish."""

    def __init__(self, threads):
        self.places, self.threads, self.finish = Places(), threads, threading.Event()
        self.started, self.done, self.gone = [], set(), set()

    def ask(self, key, user, **options):
        arrived = threading.Event()

        def require_present():
            if user in self.gone:
                raise ClientGoneError

        def work():
            asker = user and SimpleNamespace(user=user, require_present=require_present)
            with self.places.taken(key, asker, lambda: arrived.set() or key in self.done, **options):
                if key not in self.done:
                    self.started.append(key)
                    assert self.finish.wait(60)
                    self.done.add(key)
            return key

        future = self.threads.submit(work)
        assert arrived.wait(60)
        return future

    def fill(self):
        for number in range(MOST_RUNNING):
            self.ask(f"slow {number}", f"first {number}")


@pytest.fixture
def line(monkeypatch):
    monkeypatch.setattr(places, "OVERFLOW_SECONDS", 0)
    monkeypatch.setattr(places, "WAIT_SECONDS", 60)
    with ThreadPoolExecutor(20) as threads:
        yield (made := Line(threads))
        made.finish.set()


def refused(future):
    return isinstance(future.exception(60), BusyError)


def test_a_full_line_refuses_readers_but_not_jobs_nor_what_is_known(line):
    line.fill()
    waiting = [line.ask(number, f"user {number}") for number in range(MOST_WAITING)]
    assert refused(line.ask("late", "late"))
    job = line.ask("job", None)
    line.done.add("known")
    assert line.ask("known", "late").result(60) == "known" and len(line.started) <= MOST_RUNNING
    line.finish.set()
    assert [each.result(60) for each in (*waiting, job)] == [*range(MOST_WAITING), "job"]


def test_a_burst_may_overfill_a_line_that_moves(line, monkeypatch):
    monkeypatch.setattr(places, "OVERFLOW_SECONDS", 60)
    burst = [line.ask(number, "script") for number in range(15)]
    line.finish.set()
    assert [each.result(60) for each in burst] == line.started == [*range(15)]


def test_one_user_takes_neither_every_place_nor_the_whole_line(line):
    for number in range(1 + MOST_WAITING_PER_USER):
        line.ask(number, "greedy")
    assert refused(line.ask("more", "greedy"))
    line.ask("hers", "ann")
    third = line.ask("his", "bob")
    eventually(lambda: len(line.started) == 2, "the second place")
    assert {*line.started} == {0, "hers"}
    line.finish.set()
    assert third.result(60) == "his"


def test_six_who_ask_the_same_share_one_place_however_long_it_takes(line, monkeypatch):
    monkeypatch.setattr(places, "WAIT_SECONDS", 0)
    six = [line.ask("plan", f"user {number}") for number in range(6)]
    line.ask("other", "ann")
    assert refused(line.ask("third", "bob"))
    line.finish.set()
    assert [each.result(60) for each in six] == ["plan"] * 6 and line.started.count("plan") == 1


def test_turns_with_one_key_go_one_by_one_however_long_they_have_waited(monkeypatch):
    monkeypatch.setattr(places, "WAIT_SECONDS", 0)
    line, arrived, at_once = Places(), set(), []

    def upload(user):
        asker = SimpleNamespace(user=user, require_present=lambda: arrived.add(user))
        with line.taken("upload", asker, lambda: False):
            at_once.append(user)
            time.sleep(0.01)
            return at_once.pop() == user and not at_once

    with ThreadPoolExecutor(MOST_WAITING) as threads, line.taken("upload", None, lambda: False):
        outcomes = threads.map(upload, range(MOST_WAITING))
        eventually(lambda: len(arrived) == MOST_WAITING, "a full line")
    assert all(outcomes)


def test_those_who_leave_the_line_are_not_worked_for(line):
    line.fill()
    leaving = line.ask("unwanted", "ann")
    line.gone.add("ann")
    assert isinstance(leaving.exception(60), ClientGoneError)
    assert refused(line.ask("in a transaction", "bob", briefly=True)) and "unwanted" not in line.started
