"""The read-only pages, rendered on the server from what the API itself would answer."""
