"""Noting a rank's calls to torch.distributed, and where it stands, for the judge to read."""
