import zipfile

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from goodstream.deploy.dataflow.options import DeployError
from goodstream.deploy.dataflow.rebuild import submit_rebuild
from goodstream.pipeline.repair.rebuild import Rebuilder
from support.commands import goodstream
from support.services.dataflow import BUCKET, OFFLINE, DataflowService


@pytest.mark.slow
def test_a_batch_job_is_submitted_with_the_running_code(tmp_path):
    with DataflowService(tmp_path) as service:
        done = goodstream("rebuild", "--all", "--bucket", BUCKET, "--project=p-1", *service.flags)
    assert "dataflow/jobs/us-central1/id-0?project=p-1" in done.stdout, done.stderr
    assert f"{BUCKET}/replaced/" in done.stdout
    (job,) = service.jobs
    assert job["name"] == "goodstream-rebuild"
    assert job["environment"]["version"]["job_type"] == "FNAPI_BATCH"
    (wheel,) = tmp_path.glob("goodstream-*.whl")
    assert zipfile.Path(wheel, "goodstream/pipeline/repair/rebuild.py").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--project is missing"),
        (["--project=my-proj", "--region="], "--region is missing"),
        (["--project=my-proj", "--update"], "for the streaming job"),
    ],
)
def test_mistakes_in_flags_are_named(flags, message):
    with pytest.raises(DeployError, match=message):
        submit_rebuild(Rebuilder(BUCKET, "replaced/"), PipelineOptions([*OFFLINE, *flags]))
