"""A benchmark's limits for one `dp_size`. Every file meets the same ones, on every seed."""

from pydantic import BaseModel, ConfigDict


class AuditLimits(BaseModel):
    """Each has an entry for each step."""

    model_config = ConfigDict(frozen=True)

    noise: list[float]
    """An honest lack's standard error, for a response of 1."""
    steps: list[float]
    spread: list[float]
    layers: list[list[float]]
    """The share of witnesses that may flip, in each place."""


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True)

    update: float
    steps: float
    tensors: list[float]
    """In the order of the model's parameters."""
    logits: float
    loss: float
    audit: AuditLimits | None = None
