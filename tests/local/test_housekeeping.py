from goodstream.local import housekeeping
from goodstream.storage.bucket import open_bucket
from goodstream.storage.rejects import reject

NOW = 1_780_000_000


def test_the_oldest_rejects_go_when_they_take_too_much_room(tmp_path, monkeypatch):
    bucket = open_bucket(tmp_path)
    rejects = [reject(b"x" * 1_000, "bad", NOW + hours * 3_600) for hours in range(0, 50, 10)]
    for each in rejects:
        bucket.write(each.name, each.data, each.stamp_seconds)
    bucket.write("jobs/a.json", b"{}", 1)
    monkeypatch.setattr(housekeeping, "MAX_REJECT_BYTES", 2 * len(rejects[0].data))
    housekeeping.prune_rejects(tmp_path)
    assert bucket.list("") == ["jobs/a.json", rejects[3].name, rejects[4].name]
