"""`goodstream exec`: the trainer's parent, which publishes for it and sees how it ends.

`command` starts the trainer, and passes on all signals but the `group_signals`. `relay` reads what
the trainer sends, and `launch`, `launched_job` and `last_run` decide what is published.
`post_mortem`, `local_ranks`, `oom` and `frames` find out why the trainer stopped, and in which
rank. In the command's processes, `hook` attaches the adapters, and those of `starters`.
"""
