"""Keeping the competition's hosts at work, and their scores comparable."""
