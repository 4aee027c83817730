"""What runs on a remote host, behind HTTP or inside a Ray actor."""
