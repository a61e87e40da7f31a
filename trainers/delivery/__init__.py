"""The queue, the spool and the sender by which a trainer's events leave."""
