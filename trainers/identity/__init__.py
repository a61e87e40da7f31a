"""Which job this process belongs to: its name, its rank and its chips."""
