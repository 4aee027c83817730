"""Tracing what a model's modules compute, in a file's ranks and in the trusted trainer's."""
