"""`goodstream exec`: the trainer's parent, which publishes for it and sees how it ends.

In the launcher's process, `command` starts the trainer and passes on the signals that `witness` has
not seen. `relay` hears from the trainer, and `launch`, `launched_job` and `last_run` decide what is
published. `post_mortem`, `oom` and `frames` find out why the trainer stopped. In the trainer's
process, `hook` attaches the adapters, and `link` sends the events.
"""
