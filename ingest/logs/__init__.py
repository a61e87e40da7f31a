"""Files of any format to events."""
