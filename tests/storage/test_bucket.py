import pytest

from goodstream.storage import layout
from goodstream.storage.bucket import BucketError, open_bucket
from support.services.cloud_storage import BUCKET, cloud_storage

NAMES = [
    "run-1",
    "a/b",
    "a%2Fb",
    "..",
    ".",
    "../../x",
    "é" * 200,
    "é" * 199 + "e",
    "😀" * 200,
    "\0",
]


@pytest.fixture
def server(monkeypatch):
    with cloud_storage() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture(params=["folder", "cloud"])
def bucket(request, tmp_path):
    if request.param == "folder":
        return open_bucket(tmp_path)
    request.getfixturevalue("server")
    return open_bucket(f"gs://{BUCKET}/some/prefix/")


def test_a_deleted_object_leaves_no_empty_folder_and_may_be_deleted_again(bucket):
    for name in "events/a/day/1.gz", "events/b/day/1.gz", "events/b/day/2.gz":
        bucket.write(name, b"x")
    for name in "events/a/day/1.gz", "events/a/day/1.gz", "events/b/day/1.gz":
        bucket.delete(name)
    assert bucket.list("events/") == ["events/b/day/2.gz"]
    assert bucket.folders("events/") == ["events/b/"]


def test_each_name_has_its_own_object_directly_under_its_prefix(bucket):
    for name in NAMES:
        bucket.write(layout.job_snapshot(name), name.encode())
    bucket.write(layout.ledger("run-1"), b"other")
    assert [bucket.read(layout.job_snapshot(name)).decode() for name in NAMES] == NAMES
    listed = bucket.list(layout.JOBS)
    assert listed == sorted(map(layout.job_snapshot, NAMES))
    assert {name.count("/") for name in listed} == {1}
    assert bucket.list("jobs/run") == ["jobs/run-1.json"]


def test_what_is_absent_is_none_or_empty(bucket):
    assert bucket.read("jobs/a.json") is None
    assert bucket.list(layout.JOBS) == []


def test_older_content_never_replaces_newer(bucket):
    writes = [
        (b"first", 100.5),
        (b"older", 100.25),
        (b"repeat", 100.5),
        (b"newer", 101),
        (b"old", 7),
    ]
    assert [bucket.write("a", *write) for write in writes] == [True, False, True, True, False]
    assert bucket.read("a") == b"newer"
    assert bucket.list("") == ["a"]


def test_a_newer_write_that_slips_in_is_kept(server):
    bucket = open_bucket(f"gs://{BUCKET}")
    server.before_upload.append(lambda: open_bucket(bucket.location).write("a", b"newer", 2))
    assert not bucket.write("a", b"older", 1)
    assert bucket.read("a") == b"newer"


def test_an_object_is_not_written_twice_in_a_second(server):
    for stamp_seconds in 1, 2:
        open_bucket(f"gs://{BUCKET}").write("a", b"x", stamp_seconds)
    (_, first, _), (_, second, _) = server.uploads
    assert second - first >= 1


def test_an_upload_whose_answer_is_lost_is_stored_once(server):
    faults = iter(["unanswered"])
    server.fault = lambda name: next(faults, None)
    assert open_bucket(f"gs://{BUCKET}").write("a", b"x", 1)
    assert len(server.uploads) == 1


def test_a_missing_bucket_is_an_error_and_is_not_created(server, tmp_path):
    for location, cause in (tmp_path / "typo", "there is no folder"), ("gs://typo", "not exist"):
        with pytest.raises(BucketError, match=cause):
            open_bucket(location).read("jobs/a.json")
        with pytest.raises(BucketError, match=cause):
            open_bucket(location).list(layout.JOBS)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("location", ["", "gs://", "gs://Upper/x", "s3://bucket/x"])
def test_a_bad_location_is_refused(location):
    with pytest.raises(BucketError, match="gs://bucket/prefix"):
        open_bucket(location)
