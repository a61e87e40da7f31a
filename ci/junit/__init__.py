"""JUnit reports: what the plugin writes into them, and how they become events."""
