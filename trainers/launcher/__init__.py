"""`goodstream exec`: the trainer's parent, which publishes for it and sees how it ends.

In the launcher's process, `command` starts the trainer and passes on signals, `relay` hears from
it, and `launch` and `launched_job` decide what is published. `post_mortem`, `oom` and `frames` find
out why the trainer stopped. In the trainer's process, `hook` attaches the adapters, and `link`
sends the events.
"""
