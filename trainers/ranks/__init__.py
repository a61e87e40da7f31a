"""Each rank's own time in a step: how it is measured, and the summaries that are sent of it."""
