"""Each stored object, read and written in one place."""
