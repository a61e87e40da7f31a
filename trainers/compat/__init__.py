"""The interfaces of MaxText and ml-goodput-measurement."""
