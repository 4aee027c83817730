"""What can be said about a submission without running it."""
