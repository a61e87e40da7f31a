"""Dataflow without Google Cloud: the job as it is built, and a service on loopback to take it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from apache_beam.options.pipeline_options import PipelineOptions

from goodstream.deploy.dataflow import submit
from goodstream.deploy.dataflow.options import complete
from goodstream.pipeline.settings import Settings

SUBSCRIPTION = "projects/my-proj/subscriptions/events"
BUCKET = "gs://my-bucket/goodstream"
# Beam would call gcloud without a region, and look for credentials without --no_auth.
OFFLINE = [
    "--runner=DataflowRunner",
    "--region=us-central1",
    "--no_auth",
    "--requirements_cache=skip",
    "--experiments=disable_logging_submission_environment",
]


def job_graph(**settings):
    """The components of the pipeline that would be submitted."""
    options = PipelineOptions([*OFFLINE, "--dry_run=True"])
    complete(options, SUBSCRIPTION, BUCKET)
    pipeline = submit.build(SUBSCRIPTION, Settings(BUCKET, **settings), options)
    pipeline.run()
    return pipeline.runner.proto_pipeline.components


class DataflowService(ThreadingHTTPServer):
    """Lists and creates jobs, which are kept in `jobs`. Files are staged in `folder`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs = []
        self.refusal = None
        self.flags = [
            *OFFLINE,
            f"--dataflow_endpoint=http://localhost:{self.server_port}",
            f"--temp_location={folder}",
            f"--staging_location={folder}",
        ]
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {"jobs": self.server.jobs})

    def do_POST(self):
        job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.refusal:
            self._answer(403, {"error": {"code": 403, "message": self.server.refusal}})
            return
        job.update(id=f"id-{len(self.server.jobs)}", currentState="JOB_STATE_RUNNING")
        self.server.jobs.append(job)
        self._answer(200, job)

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
