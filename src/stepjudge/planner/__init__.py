"""What a miner asks before running: will it fit, which layout is best, and is a gain real."""
