"""The shared-trunk network as a scikit-learn estimator."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import nn

from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.randomness import repeatable
from rlsandbox.networks.balancing import Balance, fixed_weights
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.fitting import Fitter, Rows, fit_network
from rlsandbox.networks.labels import Labels, columns_of, kind_of, labelled
from rlsandbox.networks.pretrained import Trunk, freeze
from rlsandbox.networks.shared_trunk import Shape, SharedTrunk, mlp_trunk, needs_input_layers


class MultiTaskNetwork(BaseEstimator):  # type: ignore[misc]
    """One trunk, and a head for each classification or regression task.

    `y` has a column for each task, as an array, a DataFrame or a dict; NaN or None is a missing label.
    `X` holds the rows that all tasks share, or is a dict with each task's own. Predictions take `y`'s form.

    `trunk` is a module of your own, which is copied and starts from the weights that it has. `pretrained` is
    a saved trunk to start from, which `frozen` keeps as it is. With `shared=False` each task gets a network
    of its own and the same training: the baseline for whether sharing helps.
    """

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (64, 64),
        trunk: nn.Module | None = None,
        pretrained: Trunk | None = None,
        frozen: bool = False,
        shared: bool = True,
        kinds: str | Mapping[Any, str] | None = None,
        balance: Balance = "equal",
        learning_rate: float = 3e-3,
        batch_size: int = 32,
        max_epochs: int = 200,
        validation_fraction: float = 0.2,
        patience: int = 10,
        standardize: bool = True,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.trunk = trunk
        self.pretrained = pretrained
        self.frozen = frozen
        self.shared = shared
        self.kinds = kinds
        self.balance = balance
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.standardize = standardize
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        columns = columns_of(y)
        self.tasks_ = list(columns)
        self.check_settings(len(columns))
        if unknown := [name for name in (self.kinds if isinstance(self.kinds, Mapping) else ()) if name not in columns]:
            raise InputError(f"kinds names {unknown[0]!r}, and the tasks are {self.tasks_}.")
        self._form = dict if isinstance(y, Mapping) else pd.DataFrame if isinstance(y, pd.DataFrame) else np.ndim(y)
        inputs = self._inputs(X, fitting=True)
        if absent := [name for name in columns if name not in inputs]:
            raise InputError(f"X has no rows for task {absent[0]!r}.")
        rng = np.random.default_rng(self.random_state)
        training, validation = self._split(inputs, columns, rng, own_rows=isinstance(X, Mapping))
        teams = [list(range(len(columns)))] if self.shared else [[task] for task in range(len(columns))]
        self.networks_: list[SharedTrunk] = []
        self.validation_losses_: list[list[float]] = []
        with repeatable(self.random_state):
            for team in teams:
                self._fit_team(team, [training[task] for task in team], [validation[task] for task in team], rng)
        return self

    def predict(self, X: Any) -> Any:
        predictions = {name: self.labels_[name].decode(outputs) for name, outputs in self._outputs(X).items()}
        if self._form is dict or isinstance(X, Mapping):
            return predictions
        table = pd.DataFrame(predictions, index=X.index if isinstance(X, pd.DataFrame) else None)
        return table if self._form is pd.DataFrame else predictions[0] if self._form == 1 else table.to_numpy()

    def predict_proba(self, X: Any) -> Any:
        """[rows, classes] for each classification task, by name, in the order of `classes_`."""
        chances = {
            name: softmax(out.astype(float), axis=1) for name, out in self._outputs(X).items() if name in self.classes_
        }
        if not chances:
            raise InputError("there are no classification tasks, so there are no probabilities.")
        return chances[0] if self._form == 1 else chances

    def task_scores(self, X: Any, y: Any) -> dict[Any, float]:
        """Accuracy or R2 for each task, on the rows that have its label."""
        outputs, scores = self._outputs(X), {}
        for name, column in columns_of(y).items():
            rows, truth = labelled(name, column)
            predicted = self.labels_[name].decode(outputs[name][rows])
            scores[name] = float(np.mean(truth == predicted) if name in self.classes_ else r2_score(truth, predicted))
        return scores

    def score(self, X: Any, y: Any) -> float:
        return float(np.mean(list(self.task_scores(X, y).values())))

    def fitted_trunk(self) -> Trunk:
        """To save, or to give to another estimator as `pretrained`."""
        check_is_fitted(self)
        if len(self.networks_) > 1:
            raise InputError("separate networks have no one trunk. Fit with shared=True.")
        own_inputs = len(self.networks_[0].inputs) > 0
        return Trunk.of(self.networks_[0], None if own_inputs else self.input_scaling_[self.tasks_[0]])

    def gradient_cosines(self, X: Any, y: Any) -> np.ndarray:
        """[tasks, tasks]: how far the tasks' gradients on the trunk agree, on these rows."""
        inputs, batches = self._inputs(X, fitting=False), []
        for name, column in columns_of(y).items():
            rows, values = labelled(name, column)
            batches.append(self._batch(name, inputs[name][rows], values))
        fitter = Fitter(self.networks_[0], len(batches))
        return fitter.learner.gradient_cosines([fitter.loss(task, rows) for task, rows in enumerate(batches)])

    def check_settings(self, n_tasks: int) -> None:
        for name in ("batch_size", "max_epochs", "patience"):
            whole_number(name, getattr(self, name))
        whole_number("random_state", self.random_state, least=0)
        if not isinstance(self.hidden, list | tuple):
            raise InputError(f"hidden must be a list of widths, such as [64, 64], not {self.hidden!r}.")
        for width in self.hidden:
            whole_number("each width in hidden", width, most=LIMITS["size"])
        if not (isinstance(self.learning_rate, int | float) and 0 < self.learning_rate < math.inf):
            raise InputError(f"learning_rate must be a number above 0, not {self.learning_rate!r}.")
        if not 0 <= self.validation_fraction < 1:
            raise InputError(f"validation_fraction must be 0 or more and below 1, not {self.validation_fraction}.")
        if self.frozen and self.pretrained is None and self.trunk is None:
            raise InputError("frozen=True needs a trunk to keep. Pass pretrained or trunk.")
        fixed_weights(self.balance, n_tasks)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _inputs(self, X: Any, *, fitting: bool) -> dict[Any, np.ndarray]:
        if not isinstance(X, Mapping):
            return dict.fromkeys(self.tasks_, validate_data(self, X, reset=fitting, allow_nd=True, dtype=float))
        if unknown := [name for name in X if name not in self.tasks_]:
            raise InputError(f"X has rows for {unknown[0]!r}, and the tasks are {self.tasks_}.")
        return {name: check_array(X[name], allow_nd=True, dtype=float) for name in self.tasks_ if name in X}

    def _split(
        self, inputs: dict[Any, np.ndarray], columns: dict[Any, pd.Series], rng: np.random.Generator, *, own_rows: bool
    ) -> tuple[list[Rows], list[Rows]]:
        """Training and validation rows. All scaling is worked out from the training rows alone."""
        self.labels_: dict[Any, Labels] = {}
        known, for_validation = {}, {}
        shared_order = rng.random(len(next(iter(inputs.values()))))  # a shared row validates all tasks or none
        for name, column in columns.items():
            if len(column) != len(inputs[name]):
                raise InputError(f"task {name!r} has {len(column)} labels for {len(inputs[name])} rows.")
            rows, values = known[name] = labelled(name, column)
            order = rng.random(len(column)) if own_rows else shared_order
            held = order[rows] < np.sort(order)[min(round(self.validation_fraction * len(order)), len(order) - 1)]
            for_validation[name] = held = held & (not held.all())
            if kind_of(name, values, self.kinds) == "classification":
                self.labels_[name] = Labels(np.unique(values))
            else:
                self.labels_[name] = Labels(None, float(values[~held].mean()), float(values[~held].std()) or 1.0)
        self.classes_ = {name: labels.classes for name, labels in self.labels_.items() if labels.classes is not None}
        self._fit_scaling({name: inputs[name][known[name][0][~held]] for name, held in for_validation.items()})
        batches = [self._batch(name, inputs[name][rows], values) for name, (rows, values) in known.items()]
        masks = list(for_validation.values())
        return [b.take(~held) for b, held in zip(batches, masks, strict=True)], list(map(Rows.take, batches, masks))

    def _fit_scaling(self, training: dict[Any, np.ndarray]) -> None:
        def scaling(parts: list[np.ndarray]) -> np.ndarray:
            rows, inherited = np.concatenate(parts), self.pretrained and self.pretrained.input_scaling
            if isinstance(inherited, np.ndarray) and inherited.shape[1:] == rows.shape[1:]:
                return inherited
            if not self.standardize:
                return np.stack([np.zeros(rows.shape[1:]), np.ones(rows.shape[1:])])
            return np.stack([rows.mean(axis=0), np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)])

        if self.shared and not needs_input_layers([rows.shape[1:] for rows in training.values()]):
            self.input_scaling_ = dict.fromkeys(training, scaling(list(training.values())))
        else:
            self.input_scaling_ = {name: scaling([rows]) for name, rows in training.items()}

    def _scaled(self, name: Any, inputs: np.ndarray) -> np.ndarray:
        mean, scale = self.input_scaling_[name]
        if inputs.shape[1:] != mean.shape:
            raise InputError(f"task {name!r} was fitted on rows of shape {mean.shape}, not {inputs.shape[1:]}.")
        return np.asarray((inputs - mean) / scale, dtype=np.float32)

    def _batch(self, name: Any, inputs: np.ndarray, values: np.ndarray) -> Rows:
        return Rows(self._scaled(name, inputs), self.labels_[name].encode(values))

    def _fit_team(
        self, team: list[int], training: list[Rows], validation: list[Rows], rng: np.random.Generator
    ) -> None:
        shapes = [rows.inputs.shape[1:] for rows in training]
        network = self._new_network(shapes, [self.labels_[self.tasks_[task]].n_outputs for task in team])
        fitter = Fitter(network, len(team), self.balance if self.shared else "equal")
        counts = {name: int(getattr(self, name)) for name in ("batch_size", "max_epochs", "patience")}
        history = fit_network(fitter, training, validation, rng, learning_rate=self.learning_rate, **counts)
        self.accelerated_ = fitter.quick_update is not None
        self.networks_.append(network)
        self.validation_losses_.append(history)

    def _new_network(self, shapes: list[Shape], outputs: list[int]) -> SharedTrunk:
        hidden = [int(width) for width in self.hidden]

        def make_trunk(shape: Shape) -> nn.Module:
            if self.trunk is not None:
                return copy.deepcopy(self.trunk)
            if len(shape) > 1:
                raise InputError(f"rows of shape {shape} need a trunk of your own. Pass trunk, or flatten them.")
            return mlp_trunk(shape, hidden, shapes)

        network = SharedTrunk(shapes, outputs, make_trunk, hidden=hidden)
        whole_trunk = [name for name, _ in network.trunk.named_parameters("trunk")]
        given = self.pretrained.put_into(network) if self.pretrained else whole_trunk
        freeze(network, given if self.frozen else ())
        return network

    def _outputs(self, X: Any) -> dict[Any, np.ndarray]:
        check_is_fitted(self, "networks_")
        outputs = {}
        with torch.no_grad():
            for name, inputs in self._inputs(X, fitting=False).items():
                task = self.tasks_.index(name)
                network, head = (self.networks_[0], task) if len(self.networks_) == 1 else (self.networks_[task], 0)
                outputs[name] = network(as_tensor(self._scaled(name, inputs)), head).numpy()
        return outputs
