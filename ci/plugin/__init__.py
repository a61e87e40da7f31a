"""The pytest plugin's parts. They run inside users' tests, so they import little."""
