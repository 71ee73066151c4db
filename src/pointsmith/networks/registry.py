"""Architectures by name."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pointsmith.errors import PointsmithError
from pointsmith.layers.batch import PointBatch


class Network(nn.Module):
    """What every architecture offers: `forward_features`, a `head` on them, and a `planner` for the geometry."""

    head: nn.Module
    planner: Callable[[PointBatch], PointBatch]

    def plan(self, batch: PointBatch) -> PointBatch:
        """The batch with all that depends on its coordinates alone worked out. `forward` does so if need be."""
        return self.planner(batch)

    def forward_features(self, batch: PointBatch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: PointBatch) -> Tensor:
        """Logits: a row for each point, in input order, or for each cloud."""
        return self.head(self.forward_features(batch))


_architectures: dict[str, tuple[type[Network], dict[str, Any]]] = {}
_defaults: dict[str, str] = {}


def register(name: str, network: type[Network], *, default: bool = False, **arguments: Any) -> None:
    """Name a size of a family. The `default` one also answers to the family's bare name."""
    _architectures[name] = network, arguments
    if default:
        _defaults[name.partition("-")[0]] = name


def list_models() -> list[str]:
    """The names that `create_model` takes."""
    return list(_architectures)


def resolve_name(name: str) -> str:
    full = _defaults.get(name.lower(), name.lower())
    if full not in _architectures:
        raise PointsmithError(f"there is no architecture {name!r}: choose from {', '.join(_architectures)}.")
    return full


def resolve_arguments(name: str, **overrides: Any) -> dict[str, Any]:
    """Every argument of an architecture's constructor, defaults included."""
    network, arguments = _architectures[resolve_name(name)]
    try:
        bound = inspect.signature(network).bind(**arguments | overrides)
    except TypeError as error:
        raise PointsmithError(f"{name}: {error}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def create_model(name: str, **arguments: Any) -> Network:
    """A network with fresh weights. It takes `task`, `in_channels`, `num_classes` and its family's own options."""
    return _architectures[resolve_name(name)][0](**resolve_arguments(name, **arguments))
