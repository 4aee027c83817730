"""Where evaluations run: on this machine, on workers over HTTP, or on a Ray cluster."""
