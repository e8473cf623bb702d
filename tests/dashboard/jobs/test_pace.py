from dashboard.jobs.pace import Pace


def test_many_busy_clusters_slow_the_pace_and_quiet_ones_do_not():
    pace = Pace()
    pace.note(0, 2)
    assert pace.seconds == 16
    for cluster in range(30):
        pace.note(cluster, 2)
    assert pace.seconds == 120
    for cluster in range(3, 40):
        pace.forget(cluster)
    assert pace.seconds == 16
