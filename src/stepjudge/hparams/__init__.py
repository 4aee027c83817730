"""A benchmark's settings, their file and the link profiles."""
