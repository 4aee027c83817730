"""Knowing a module by its Hugging Face name, after a file has moved, wrapped or replaced it."""

from torch import nn

from stepjudge.ranks.torch_internals import WRAPPER_PREFIXES


class Names:
    """Made while the model is still as it was built."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._known: dict[nn.Module, str | None] = {m: name for name, m in model.named_modules()}
        self._original = dict(model.named_modules())
        self._lengths = {
            name: len(module)
            for name, module in self._original.items()
            if isinstance(module, nn.ModuleList)
        }

    def traced(self, inside_layers: bool) -> list[str]:
        """All but the lists of layers and what holds those, and without experts' own modules."""
        lists = [f"{name}." for name in self._lengths]
        outermost = [name for name in lists if sum(map(name.startswith, lists)) == 1]

        def wanted(name: str) -> bool:
            if not name or any(layers.startswith(f"{name}.") for layers in outermost):
                return False
            holders = [layers for layers in lists if f"{name}.".startswith(layers)]
            if len(holders) == 1:
                return inside_layers or "." not in name.removeprefix(holders[0])
            return not holders

        return list(filter(wanted, self._original))

    def of(self, module: nn.Module) -> str | None:
        if module not in self._known:
            self._adopt(self._model, "")
        return self._known.setdefault(module, None)

    def _adopt(self, parent: nn.Module, prefix: str) -> None:
        """A new module takes the name of its place, unless the layers have been renumbered."""
        length = self._lengths.get(prefix.removesuffix("."))
        renumbered = length is not None and length != len(list(parent.children()))
        for attribute, child in parent.named_children():
            if self._known.get(child) is None:
                place = WRAPPER_PREFIXES.sub("", f"{prefix}{attribute}.").removesuffix(".")
                if renumbered:
                    place = next(filter(None, map(self._known.get, child.modules())), "")
                self._known[child] = place if place and place in self._original else None
            if name := self._known[child]:
                self._adopt(child, f"{name}.")
