"""When someone should be told about a job or the pipeline, and the telling."""
