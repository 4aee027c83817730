"""The sandbox's first process."""

from stepjudge.ranks.preload import launch

launch()
