"""Where a Hugging Face model keeps its embedding, layers and head, whatever their names."""

import inspect
from dataclasses import dataclass
from typing import Any

from torch import nn

_FAMILIAR = tuple(f"transformers.models.{name}." for name in ("llama", "mistral", "qwen2", "qwen3"))


@dataclass(frozen=True)
class Anatomy:
    """The body and the head are children of the model, and the others of the body."""

    model: Any
    body_name: str
    head_name: str
    table_name: str
    layers_name: str

    @classmethod
    def of(cls, model: Any, part: str) -> "Anatomy":
        """`part` is the caller's public name, for the refusal."""
        try:
            head, table = model.get_output_embeddings(), model.get_input_embeddings()
        except (AttributeError, NotImplementedError):
            head = table = None
        body = next((child for child in model.children() if _name(child, table)), nn.Module())
        lists = [child for child in body.children() if isinstance(child, nn.ModuleList)]
        names = [_name(model, body), _name(model, head), _name(body, table)]
        names += [_name(body, each) for each in lists if list(each.parameters())]
        if len(names) != 4 or not all(names):
            raise refusal(part, model, "it is not an embedding, one list of layers and a head")
        return cls(model, *names)

    @property
    def body(self) -> Any:
        return getattr(self.model, self.body_name)

    @property
    def head(self) -> Any:
        return getattr(self.model, self.head_name)

    @property
    def table(self) -> Any:
        return getattr(self.body, self.table_name)

    @property
    def layers(self) -> Any:
        return getattr(self.body, self.layers_name)

    def is_tied(self) -> bool:
        return self.head.weight is self.table.weight


def refusal(part: str, model: Any, reason: str) -> ValueError:
    return ValueError(f"{part} can't take this {type(model).__name__}: {reason}.")


def is_familiar(module: Any) -> bool:
    """Whether its code is known well enough to take short cuts through it."""
    return type(module).__module__.startswith(_FAMILIAR)


def names_in_forward(kind: type[nn.Module]) -> set[str]:
    """The attributes and globals that the `forward` of a class mentions."""
    return set(inspect.unwrap(kind.forward).__code__.co_names)


def _name(parent: nn.Module, child: object) -> str:
    return next((name for name, each in parent.named_children() if each is child), "")
