"""What Beam's own flags say: which runner, which project, and which flags nobody takes."""

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)


def unknown_flags(options: PipelineOptions, flags: list[str]) -> list[str]:
    unknown: list[str] = []
    options.get_all_options(
        add_extra_args_fn=lambda parser: unknown.extend(parser.parse_known_args(flags)[1]),
        retain_unknown_options=True,
    )
    return unknown


def is_direct(options: PipelineOptions) -> bool:
    return _runner(options) in ("direct", "bundlebaseddirect")


def is_dataflow(options: PipelineOptions) -> bool:
    return _runner(options) == "dataflow"


def project_of(subscription: str, options: PipelineOptions) -> str:
    """The one that --project names, else the subscription's."""
    return str(options.view_as(GoogleCloudOptions).project or subscription.split("/")[1])


def _runner(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "direct").lower().removesuffix("runner")
