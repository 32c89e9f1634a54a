"""One network of a `MultiTaskNetwork`, fitted to the tasks that share it."""

import copy
import functools
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.errors import EnginesDisagreeError, InputError, notices
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.tensors import as_array
from rlsandbox.core.traced import run_by
from rlsandbox.networks.balancing import Balance
from rlsandbox.networks.batches import Rows
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.fitting import Fitter, fit_network
from rlsandbox.networks.inputs import InputCoding, Inputs
from rlsandbox.networks.labels import Labels
from rlsandbox.networks.pretrained import Trunk, freeze
from rlsandbox.networks.shared_trunk import Shape, SharedTrunk, mlp_trunk, needs_input_layers
from rlsandbox.networks.sharing import CannotShareError, Scheme, build_network
from rlsandbox.networks.splitting import Split

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork


class Team:
    def __init__(
        self,
        settings: "MultiTaskNetwork",
        sharing: str | Scheme,
        splits: Mapping[Any, Split],
        labels: Mapping[Any, Labels],
    ) -> None:
        self.numbers = {name: number for number, name in enumerate(splits)}
        self.labels = {name: labels[name] for name in splits}
        self.codings = _codings(settings, splits)
        self.embeddings = next(iter(self.codings.values())).new_embeddings(settings.pretrained)
        shapes, outputs = [each.shape for each in self.codings.values()], [labels[name].n_outputs for name in splits]
        self.network = _new_network(settings, sharing, shapes, outputs).eval()
        is_stock = settings.trunk is None and isinstance(sharing, str)
        self._task_sizes = list(zip(shapes, outputs, strict=True)) if is_stock else None
        self.embeddings.requires_grad_(not (settings.frozen and settings.pretrained))

    @torch.enable_grad()
    def fit(
        self,
        settings: "MultiTaskNetwork",
        splits: Mapping[Any, Split],
        rng: np.random.Generator,
        balance: Balance,
        weight_decay: float,
        epochs: int | None,
    ) -> None:
        rows = [(self.rows(name, each.inputs, each.values), each.held) for name, each in splits.items()]
        training, validation = [each.take(~held) for each, held in rows], [each.take(held) for each, held in rows]
        lone = [name for name, each in zip(splits, training, strict=True) if len(each.inputs) == 1]
        if lone and any(isinstance(part, nn.BatchNorm1d) for part in self.network.modules()):
            raise InputError(f"task {lone[0]!r} has one row to learn from, and a batch norm needs two. Use LayerNorm.")
        counts: dict[str, Any] = {name: int(getattr(settings, name)) for name in ("batch_size", "patience")}
        counts["max_epochs"] = epochs or int(settings.max_epochs)
        fit = functools.partial(fit_network, training=training, validation=validation, rng=rng)
        rates: dict[str, Any] = {"learning_rate": float(settings.learning_rate), "weight_decay": float(weight_decay)}
        new_fitter = functools.partial(
            Fitter, self.network, len(rows), balance, self.embeddings, **rates, task_sizes=self._task_sizes
        )
        fitter, engine = new_fitter(), accelerator()
        methods = engine.methods_of(fitter.steps, is_repeated=fitter.is_stock) if engine else None
        changing = fitter.learner.parameters if fitter.is_stock else (self.network, self.embeddings)
        start = Snapshot(Inventory({"network": changing, "rng": rng}))
        try:
            with run_by(methods):
                self.history = fit(fitter, **counts)
        except EnginesDisagreeError as error:
            notices.warning("MultiTaskNetwork starts again on the reference engine: %s.", error)
            start.restore()
            self.history, methods = fit(new_fitter(), **counts), None
        for reason in methods.history.why_eager.values() if methods else ():
            _say_once(f"MultiTaskNetwork runs partly in Python: {reason}.")
        self.was_accelerated = bool(methods and fitter.learner.weights and not methods.history.why_eager)

    def rows(self, name: Any, inputs: Inputs, values: np.ndarray) -> Rows:
        return Rows(self.codings[name](name, inputs), self.labels[name].encode(values))

    def outputs(self, name: Any, inputs: Inputs, *, features: bool = False) -> np.ndarray:
        """The network's, or the `features` that the task's head is given."""
        if features and not hasattr(self.network, "task_features"):
            raise InputError(
                f"give {type(self.network).__name__} a method task_features(inputs, task) to transform with."
            )
        through: Any = self.network.task_features if features else self.network
        with torch.no_grad():
            return as_array(through(self.embeddings(as_tensor(self.codings[name](name, inputs))), self.numbers[name]))

    def trunk(self) -> Trunk:
        network, coding = _with_a_trunk(self.network), next(iter(self.codings.values()))
        embeddings = [
            {"categories": list(codes), "vectors": as_array(vectors).copy()}
            for codes, vectors in zip(coding.codes, self.embeddings.parameters(), strict=True)
        ]
        return replace(
            Trunk.of(network), input_scaling=None if network.inputs else coding.scaling, embeddings=embeddings
        )


@functools.cache
def _say_once(line: str) -> None:
    """A study fits hundreds of networks that are alike."""
    notices.warning("%s", line)


def _codings(settings: "MultiTaskNetwork", splits: Mapping[Any, Split]) -> dict[Any, InputCoding]:
    """From the training rows alone. Tasks whose inputs differ in size get one each."""
    training = {name: each.inputs.take(~each.held) for name, each in splits.items()}
    how = {"pretrained": settings.pretrained, "standardize": settings.standardize}
    if not needs_input_layers([each.numbers.shape[1:] for each in training.values()]):
        return dict.fromkeys(training, InputCoding.of(list(training.values()), **how))  # type: ignore[arg-type]
    if len(settings.embed):
        raise InputError("embed needs the same columns in every task.")
    return {name: InputCoding.of([each], **how) for name, each in training.items()}  # type: ignore[arg-type]


def _new_network(
    settings: "MultiTaskNetwork", sharing: str | Scheme, shapes: list[Shape], outputs: list[int]
) -> nn.Module:
    hidden, own = [int(width) for width in settings.hidden], settings.trunk

    def make_trunk(shape: Shape) -> nn.Module:
        if own is not None:
            return _own_trunk(own, shape)
        if len(shape) > 1:
            raise InputError(f"rows of shape {shape} need a trunk of your own. Pass trunk, or flatten them.")
        return mlp_trunk(shape, hidden[: settings.shared_layers], shapes)

    network = build_network(sharing, shapes, outputs, make_trunk, nn.Linear, hidden, settings.shared_layers)
    if settings.pretrained or settings.frozen:
        whole_trunk = [name for name, _ in _with_a_trunk(network).trunk.named_parameters("trunk")]
        given = settings.pretrained.put_into(_with_a_trunk(network)) if settings.pretrained else whole_trunk
        freeze(network, given if settings.frozen else ())
    return network


def _own_trunk(given: Any, shape: Shape) -> nn.Module:
    """A copy of a module, or what a function makes. That is told the shape of a row if it needs an argument."""
    if isinstance(given, nn.Module):
        return copy.deepcopy(given)
    needs_shape = any(
        each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        for each in inspect.signature(given).parameters.values()
    )
    if not isinstance(made := given(shape) if needs_shape else given(), nn.Module):
        raise InputError(f"trunk must make an nn.Module, not {made!r}.")
    return made


def _with_a_trunk(network: nn.Module) -> SharedTrunk:
    if not isinstance(network, SharedTrunk):
        raise CannotShareError(f"{type(network).__name__} has no one trunk to reuse. Derive it from SharedTrunk.")
    return network
