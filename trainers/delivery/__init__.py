"""How events leave: by one bounded `event_queue`, one `sender` and one `spool`.

The sender takes batches from the queue to a `destination`, or by the `link` to a launcher, whose
own sender passes them on. What it cannot deliver stays in the queue, and is saved in the spool.
"""
