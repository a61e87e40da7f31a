"""Messages and files to checked events, and replaying them."""
