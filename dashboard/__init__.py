"""The pages and their server, and the report: the same views in one file."""
