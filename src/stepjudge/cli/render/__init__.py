"""Verdicts, profiles and progress, drawn for a terminal."""
