"""The trusted trainer, which never shares a sandbox with a submission."""
