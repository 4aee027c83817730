"""Local runs and the competition, in a database. Internal."""
