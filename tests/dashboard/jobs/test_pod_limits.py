from concurrent.futures import wait

from capacity.background import in_background
from dashboard.jobs import pod_limits
from dashboard.jobs.pod_limits import MOST_LISTED, PodLimits


def test_clusters_are_followed_while_their_pods_fit_and_one_alone_always(settings):
    limits, settings.MOST_FOLLOWED_PODS = PodLimits(), 100
    assert limits.admit(1, 500) and not limits.admit(2, 1)
    limits.note_stored(1, 60)
    assert not limits.admit(2, 41) and limits.admit(3, 40)
    limits.forget(1)
    assert limits.admit(2, 41)


def test_a_list_waits_for_room_and_small_clusters_do_not_overtake_it():
    limits = PodLimits()
    limits.wait_to_list(1, None)
    limits.wait_to_list(2, 10)
    large = in_background(lambda: limits.wait_to_list(3, 2 * MOST_LISTED))
    assert wait([large], 0.1).not_done
    small = in_background(lambda: limits.wait_to_list(4, 10))
    limits.note_stored(1, 10)
    assert not wait([large, small], 0.1).done
    limits.forget(2)
    large.result(10)
    assert not small.done()
    limits.forget(3)
    small.result(10)


def test_a_list_holds_up_the_next_unless_it_has_fallen_silent(monkeypatch):
    def next_goes_ahead_after(step):
        limits = PodLimits()
        with monkeypatch.context() as patch:
            patch.setattr(pod_limits, "MOST_SILENT_SECONDS", 0)
            limits.wait_to_list(1, MOST_LISTED)
        step(limits)
        waiting = in_background(lambda: limits.wait_to_list(2, MOST_LISTED))
        goes_ahead = bool(wait([waiting], 0.5).done)
        limits.forget(1)
        return goes_ahead

    assert next_goes_ahead_after(lambda limits: None)
    assert not next_goes_ahead_after(lambda limits: limits.note_progress(1))
    assert not next_goes_ahead_after(lambda limits: limits.admit(1, MOST_LISTED))
