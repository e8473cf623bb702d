from tests.support.objects import node, pod


def test_a_pod_is_found_by_its_whole_name_or_its_owners_in_any_case(store, api):
    store(node("a"), pod("old", "a"), hours=0)
    store(node("a"), pod("train-0", "a", owner="Job/Train"), pod("pretrain", "a"), hours=1)
    found = [api("why/", name=name) for name in ("TRAIN-0", "train")]
    assert [f"{each['kind']}/{each['name']}" for each in found] == ["Pod/train-0", "Job/Train"]
    for name in ("old", "rain-0", "train_0"):
        api("why/", 404, name=name)
