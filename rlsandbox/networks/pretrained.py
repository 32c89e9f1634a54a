"""A trained trunk apart from its heads: saved, loaded, and put into a new network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rlsandbox.core.errors import InputError
from rlsandbox.core.tensors import as_array
from rlsandbox.networks.shared_trunk import MLP, SharedTrunk
from rlsandbox.networks.sharing import CannotShareError
from rlsandbox.records.archive import read_archive, write_archive


@dataclass(frozen=True, eq=False)
class Trunk:
    weights: dict[str, np.ndarray]
    input_scaling: np.ndarray | None = None
    """The means and scales of the inputs that a supervised trunk learned on."""
    embeddings: list[dict[str, Any]] = field(default_factory=list)
    """For each column that it saw embedded: the `categories`, and their `vectors` after that of an unknown one."""
    columns: list[str] = field(default_factory=list)
    """Their names, where its inputs had any."""

    @classmethod
    def of(cls, network: SharedTrunk) -> "Trunk":
        """Running statistics are averaged over the tasks."""
        weights = {name: as_array(value).copy() for name, value in network.trunk.state_dict().items()}
        by_task = [each.state_dict() for each in network.statistics]
        for name in by_task[0] if by_task else ():
            weights[name][...] = np.mean([as_array(own[name]) for own in by_task], axis=0)
        return cls(weights)

    def save(self, path: str | Path) -> None:
        content = {"trunk": self.weights, "input_scaling": self.input_scaling, "embeddings": self.embeddings}
        write_archive(Path(path), content | {"columns": self.columns})

    def put_into(self, network: SharedTrunk) -> list[str]:
        """Copy the weights in, and return the names of the network's parameters that received them."""
        weights = self._aligned_with(network.trunk) if isinstance(network.trunk, MLP) else self.weights
        try:
            loaded = network.trunk.state_dict() if isinstance(network.trunk, MLP) else {}
            network.trunk.load_state_dict(loaded | {name: torch.tensor(value) for name, value in weights.items()})
        except RuntimeError as error:
            raise self._misfit(network.trunk) from error
        for own in network.statistics:
            own.load_state_dict(network.trunk.state_dict(), strict=False)
        return [f"trunk.{name}" for name, _ in network.trunk.named_parameters() if name in weights]

    def _aligned_with(self, trunk: MLP) -> dict[str, np.ndarray]:
        """Layers are matched from the top. The lowest, with its LayerNorm, stays new for inputs of another size."""
        ours, theirs = list(self.weights.values()), trunk.state_dict()
        layers = [sum(each.ndim > 1 for each in side) for side in (ours, theirs.values())]
        matched = dict(zip(reversed(theirs), reversed(ours), strict=False))
        if abs(layers[0] - layers[1]) > 1 or any(value.ndim != theirs[name].ndim for name, value in matched.items()):
            raise self._misfit(trunk)
        if "0.weight" in matched and matched["0.weight"].shape[1:] != theirs["0.weight"].shape[1:]:
            matched = {name: value for name, value in matched.items() if not name.startswith(("0.", "1."))}
        if not matched:
            raise self._misfit(trunk)
        return matched

    def _misfit(self, trunk: nn.Module) -> CannotShareError:
        ours, theirs = (
            [list(value.shape) for name, value in weights.items() if value.ndim > 1 or name.endswith("weight")]
            for weights in (self.weights, trunk.state_dict())
        )
        return CannotShareError(
            f"the pretrained trunk has layers {ours}, which do not fit {theirs}. "
            "Use the settings and the trunk module that it was trained with. Only a plain MLP with two or more "
            "shared layers moves to inputs of another size."
        )


def freeze(network: nn.Module, names: Iterable[str]) -> None:
    for name in names:
        network.get_parameter(name).requires_grad_(False)


def load_trunk(path: str | Path) -> Trunk:
    content = read_archive(Path(path))
    if "trunk" not in content:
        raise InputError(f"{path} is not a saved trunk. Save one with agent.trunk().save(path).")
    return Trunk(content["trunk"], content["input_scaling"], content.get("embeddings", []), content.get("columns", []))
