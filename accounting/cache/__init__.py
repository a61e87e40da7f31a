"""What lets a tick start from the last one, and not from the first event."""
