"""Why each attempt stopped, and what that cost."""
