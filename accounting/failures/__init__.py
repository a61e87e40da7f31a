"""Stage 5: why each attempt stopped, and what that cost."""
