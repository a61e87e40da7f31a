import json
import os
import sys
import time
from copy import deepcopy
from unittest import mock

import pytest

from goodstream.analysis.metrics import METRICS
from goodstream.cli.main import main
from goodstream.storage import layout
from support.services.google_project import google_project

SUBSCRIPTION = "projects/my-proj/subscriptions/goodstream"
BADPUT = f"projects/my-proj/metricDescriptors/{METRICS['job/badput_seconds'].type}"


@pytest.fixture
def project():
    with google_project() as project, mock.patch.dict(os.environ, project.env):
        yield project


@pytest.fixture
def provision(project, capsys):
    def run(*flags, status=0):
        """The resources that are not `unchanged`, or after a failure the message."""
        project.writes.clear()
        target = ["--project", "my-proj", "--bucket", "gs://my-bucket/goodstream"]
        argv = ["goodstream", "provision", *target, "--json", *flags]
        with mock.patch.object(sys, "argv", argv), pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        rows = [row for row in map(json.loads, out.splitlines()) if row["outcome"] != "unchanged"]
        return err if status else {row["name"]: row for row in rows}

    return run


def test_a_dry_run_lists_what_the_first_run_creates_and_the_second_leaves(project, provision):
    wanted = provision("--dry-run")
    assert project.stored == {}
    assert provision() == {name: {**row, "outcome": "created"} for name, row in wanted.items()}
    assert len(project.writes) == len(wanted) == 3 + len(METRICS) + 3 + 7
    assert (provision(), project.writes) == ({}, [])

    subscription = project.stored[SUBSCRIPTION]
    assert subscription.message_retention_duration.seconds == 31 * 86_400
    assert subscription.HasField("expiration_policy")
    assert not subscription.expiration_policy.HasField("ttl")
    bucket = project.stored["my-bucket"]
    assert bucket["iamConfiguration"]["publicAccessPrevention"] == "enforced"
    assert bucket["softDeletePolicy"]["retentionDurationSeconds"] == 0
    assert bucket["location"] == "us-central1"


def rules(project):
    return project.stored["my-bucket"]["lifecycle"]["rule"]


def ages(project, *folders):
    found = {x["condition"]["matchesPrefix"][0]: x["condition"].get("age") for x in rules(project)}
    return [found.get(f"goodstream/{folder}/") for folder in folders]


def deleting(**condition):
    return {"action": {"type": "Delete"}, "condition": condition}


def test_retention_is_set_for_our_prefixes_and_other_rules_stay(project, provision):
    provision()
    assert ages(project, "events", "totals") == [90, 730]
    theirs = [
        deleting(age=3, matchesPrefix=["tmp/"]),
        deleting(numNewerVersions=2, matchesPrefix=["goodstream/totals/"]),
    ]
    rules(project)[:0] = theirs
    assert provision() == {}
    changed = provision("--archive-days", "100", "--totals-days", "0")
    assert changed["gs://my-bucket"]["drifted"] == ["lifecycle"]
    assert (ages(project, "events", "totals"), rules(project)[:2]) == ([100, None], theirs)


def test_rejects_and_replaced_objects_expire_unless_someone_chose_their_age(project, provision):
    provision()
    assert ages(project, "rejects", "replaced") == [90, 90]
    rules(project)[:] = [deleting(age=7, matchesPrefix=["goodstream/rejects/"])]
    provision()
    assert ages(project, "rejects", "replaced") == [7, 90]


@pytest.mark.parametrize(
    "flags",
    [
        ["--archive-days", "400"],
        ["--totals-days", "0"],
        ["--retention-days", "7"],
        ["--min-goodput", "92.5"],
    ],
    ids=lambda flags: flags[0],
)
def test_a_flag_that_is_left_out_holds(project, provision, flags):
    provision(*flags)
    assert (provision(), project.writes) == ({}, [])


def test_a_bucket_of_an_earlier_release_keeps_its_history(project, provision):
    project.stored["my-bucket"] = {"name": "my-bucket"}
    project.objects.append("goodstream/totals/day=2020-01-01/a.jsonl")
    provision()
    assert ages(project, "events", "totals") == [90, None]
    rules(project)[:] = [deleting(age=400, matchesPrefix=["goodstream/events/"])]
    provision()
    assert ages(project, "events", "totals") == [400, None]


@pytest.mark.parametrize(
    ("flag", "kept", "words"),
    [
        ("--archive-days", "400", "events from before {}, which are now kept for 400 days"),
        ("--totals-days", "0", "hourly totals from before {}, which are now kept for ever"),
        ("--retention-days", "31", "messages from before {}, which are now kept for 31 days"),
    ],
)
def test_shortening_says_what_would_go_and_must_be_asked_for(project, provision, flag, kept, words):
    provision(flag, kept)
    days = {layout.day_of(time.time() - 7 * 86_400)}
    said = provision(flag, "7", status=2)
    days.add(layout.day_of(time.time() - 7 * 86_400))
    assert any(words.format(day) in said for day in days)
    assert project.writes == []
    assert len(provision(flag, "7", "--delete-older")) == 1


def test_a_new_alert_notifies_whom_the_others_do(project, provision):
    provision("--notify", "1")
    del project.stored[project.named("goodstream: rejects").name]
    provision()
    channels = project.named("goodstream: rejects").notification_channels
    assert channels == ["projects/my-proj/notificationChannels/1"]


def test_another_name_leaves_the_first_pipeline_watched(project, provision):
    provision("--name", "production")
    provision()
    queries = [
        each.conditions[0].condition_prometheus_query_language.query
        for each in project.stored.values()
        if getattr(each, "user_labels", {}).get("goodstream") == "pipeline-silent"
    ]
    assert ['job="production"' in query for query in queries] == [True, False]
    assert provision("--name", "production") == provision() == {}


def test_with_versioning_what_ticks_replace_is_deleted(project, provision):
    project.stored["my-bucket"] = {"name": "my-bucket", "versioning": {"enabled": True}}
    provision()
    conditions = [each["condition"] for each in rules(project)]
    (replaced,) = [x["matchesPrefix"] for x in conditions if x.get("daysSinceNoncurrentTime") == 1]
    assert {"goodstream/jobs/", "goodstream/ledgers/", "goodstream/health.json"} <= set(replaced)
    assert provision() == {}


@pytest.mark.parametrize(("choice", "seconds"), [("off", 0), ("keep", 604_800)])
def test_soft_delete_needs_a_choice_once(project, provision, choice, seconds):
    policy = {"retentionDurationSeconds": "604800"}
    project.stored["my-bucket"] = {"name": "my-bucket", "softDeletePolicy": policy}
    assert "soft delete is on" in provision(status=2)
    assert project.writes == []
    provision("--soft-delete", choice)
    policy = project.stored["my-bucket"]["softDeletePolicy"]
    assert (int(policy["retentionDurationSeconds"]), provision()) == (seconds, {})


def test_drift_is_undone_but_peoples_choices_stay(project, provision):
    provision("--notify", "1")
    project.stored[SUBSCRIPTION].expiration_policy.ttl.seconds = 86_400
    project.stored[SUBSCRIPTION].dead_letter_policy.max_delivery_attempts = 5
    project.stored[BADPUT].labels.pop()
    fleet = project.named("goodstream: fleet")
    copy = project.stored["projects/123/dashboards/copy"] = deepcopy(fleet)
    copy.display_name = "Copy of the fleet"
    fleet.grid_layout.widgets.pop()
    project.named("goodstream: CI").display_name = "renamed"
    del project.stored[project.named("goodstream: rejects").name]
    policy = project.named("goodstream: low 1h goodput")
    policy.enabled.value = False
    policy.notification_channels[:] = [f"projects/123/notificationChannels/{n}" for n in (1, 2)]
    project.named("goodstream: pipeline silent").notification_channels.pop()

    flags = "--notify", "1", "--min-goodput", "62.5"
    assert {name: row["drifted"] for name, row in provision(*flags).items()} == {
        SUBSCRIPTION: ["expiration_policy", "dead_letter_policy"],
        METRICS["job/badput_seconds"].type: ["labels"],
        "goodstream: fleet": ["grid_layout"],
        "goodstream: CI": ["display_name"],
        "goodstream: low 1h goodput": ["conditions", "documentation"],
        "goodstream: rejects": [],
        "goodstream: pipeline silent": ["notification_channels"],
    }
    policy = project.named("goodstream: low 1h goodput")
    assert "< 62.5" in policy.conditions[0].condition_prometheus_query_language.query
    assert (policy.enabled.value, len(policy.notification_channels)) == (False, 2)
    assert project.named("Copy of the fleet") is copy
    assert (provision(*flags), project.writes) == ({}, [])


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [(SUBSCRIPTION, "topic", "_deleted-topic_"), (BADPUT, "value_type", "INT64")],
)
def test_a_conflict_is_named_and_changes_nothing(project, provision, name, field, value):
    provision()
    del project.stored["my-bucket"]
    setattr(project.stored[name], field, value)
    assert f"it exists with a different {field}" in provision(status=2)
    assert project.writes == []


def test_a_run_that_was_refused_half_way_is_finished_by_the_next(project, provision):
    project.denied = "CreateDashboard"
    assert "dashboard 'goodstream: fleet': 403 CreateDashboard denied" in provision(status=2)
    project.denied = None
    assert {row["kind"] for row in provision().values()} == {"dashboard", "alert"}


@pytest.mark.parametrize(
    "flags",
    [
        ["--project", "My Project"],
        ["--bucket", "a/folder"],
        ["--bucket", "gs://No Such"],
        ["--name", 'a"b'],
        ["--min-goodput", "nan"],
        ["--soft-delete", "on"],
        ["--notify", "me@example.com"],
    ],
)
def test_bad_flags_are_named(project, provision, flags):
    assert f"goodstream: {flags[0]}: " in provision(*flags, status=2)
    assert project.stored == {}
