# Written by `python -m goodstream.deploy.prometheus`. See docs/metrics.md.
groups:
- name: goodstream
  rules:
  - alert: GoodstreamPipelineSilent
    expr: absent(min_over_time(goodstream_pipeline_stale[3m]) == 0)
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: 'goodstream: pipeline silent'
      description: The pipeline is stopped or far behind, or its metrics are not arriving.
        No job is being watched.
  - alert: GoodstreamJobUnreported
    expr: (max by (job_name) (last_over_time(goodstream_job_state{state=~"starting|training|stalled",
      job_name!~"goodstream-probe-.*"}[10m]) and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m])
      < 43200) == 1 unless max by (job_name) (last_over_time(goodstream_job_state{job_name!~"goodstream-probe-.*"}[10m])
      and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m]) <
      600)) and on () min_over_time(goodstream_pipeline_stale[3m]) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'goodstream: job unreported: {{ $labels.job_name }}'
      description: The job's figures stopped while it was running, so no other alert
        covers it. Look at the rejects in `goodstream status` and the pipeline's log.
  - alert: GoodstreamJobDown
    expr: max by (job_name) (last_over_time(goodstream_job_state{state=~"stalled|down|failed",
      job_name!~"goodstream-probe-.*"}[10m]) and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m])
      < 600) == 1
    for: 5m
    labels:
      severity: error
    annotations:
      summary: 'goodstream: job down or stalled: {{ $labels.job_name }}'
      description: The job is stalled, down or failed. `goodstream status JOB` shows
        since when.
  - alert: GoodstreamLowGoodput
    expr: (max by (job_name) (last_over_time(goodstream_job_goodput_percent{window="1h",
      job_name!~"goodstream-probe-.*"}[10m]) and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m])
      < 600) or (max by (job_name) (100 * delta(goodstream_job_productive_seconds{window="life"}[1h])
      / delta(goodstream_job_elapsed_seconds{window="life"}[1h])) and max by (job_name)
      (last_over_time(goodstream_job_productive_seconds{window="life", job_name!~"goodstream-probe-.*"}[10m])
      and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m]) <
      600) > 0)) < 80 and max by (job_name) (last_over_time(goodstream_job_elapsed_seconds{window="life",
      job_name!~"goodstream-probe-.*"}[10m]) and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m])
      < 600) >= 3600 and max by (job_name) (last_over_time(goodstream_job_state{state=~"starting|training|stalled|down|failed",
      job_name!~"goodstream-probe-.*"}[10m]) and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m])
      < 600) == 1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'goodstream: low 1h goodput: {{ $labels.job_name }}'
      description: The job was under 80% productive in the last hour. `goodstream
        status JOB` shows where the time went.
  - alert: GoodstreamRejects
    expr: max by (subscription) (last_over_time(goodstream_pipeline_seconds_since_last_reject[10m])
      and on (subscription) last_over_time(goodstream_pipeline_heartbeat_age_seconds[10m])
      < 600) < 900
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: 'goodstream: rejects: {{ $labels.subscription }}'
      description: The pipeline could not use some of its input. `goodstream status`
        shows the causes.
  - alert: GoodstreamDamagedObjects
    expr: max by (kind) (last_over_time(goodstream_bucket_damaged_objects[10m])) >
      0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'goodstream: damaged objects: {{ $labels.kind }}'
      description: A snapshot is damaged or of a newer version, so no other alert
        covers it. `goodstream status` names it.
  - alert: GoodstreamDiverged
    expr: max by (job_name) (last_over_time(goodstream_job_has_diverged{job_name!~"goodstream-probe-.*"}[10m])
      and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m]) <
      600) == 1
    for: 0m
    labels:
      severity: error
    annotations:
      summary: 'goodstream: loss diverged: {{ $labels.job_name }}'
      description: The job's loss is NaN or infinite, so its steps are wasted. Go
        back to a checkpoint from before `goodstream status JOB` says that it began.
  - alert: GoodstreamSlow
    expr: max by (job_name) (last_over_time(goodstream_job_is_slow{job_name!~"goodstream-probe-.*"}[10m])
      and on (job_name) last_over_time(goodstream_job_snapshot_age_seconds[10m]) <
      600) == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'goodstream: straggler or slowdown: {{ $labels.job_name }}'
      description: A rank holds the job up, or its steps have become slower. `goodstream
        status JOB` shows which, since when and at what cost.
