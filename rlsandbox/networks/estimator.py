"""The multi-task network as a scikit-learn estimator."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.randomness import repeatable
from rlsandbox.networks.balancing import Balance, fixed_weights
from rlsandbox.networks.fitting import Fitter
from rlsandbox.networks.inputs import Inputs, column_orders
from rlsandbox.networks.labels import Kinds, columns_of, labelled
from rlsandbox.networks.pretrained import Trunk
from rlsandbox.networks.selection import Selection
from rlsandbox.networks.sharing import Scheme, check_sharing
from rlsandbox.networks.splitting import labels_of, split_tasks
from rlsandbox.networks.teams import Team


class MultiTaskNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """One network for several classification or regression tasks, which share it in the way that `sharing` names.

    `y` has a column for each task, as an array, a DataFrame or a dict; NaN or None is a missing label.
    `X` holds the rows that all tasks share, or is a dict with each task's own. Predictions take `y`'s form.

    With `shared=False` each task gets a network of its own and the same training: the baseline for whether sharing
    helps. `sharing="auto"` fits that and every scheme, and keeps the best on the validation rows, as `sharing_`.
    docs/sharing.md has all the settings.
    """

    _named: frozenset[str]

    def __new__(cls, *_: Any, **named: Any) -> Self:
        """A study fills in settings, and must not replace one that was given and only happens to be the default."""
        estimator: Self = super().__new__(cls)
        estimator._named = frozenset(named)
        return estimator

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (64, 64),
        sharing: str | Scheme = "trunk",
        shared_layers: int | None = None,
        shared: bool = True,
        trunk: nn.Module | Callable[..., nn.Module] | None = None,
        pretrained: Trunk | None = None,
        frozen: bool = False,
        kinds: Kinds = None,
        same_target: bool = False,
        embed: Sequence[Any] = (),
        balance: Balance = "equal",
        learning_rate: float = 3e-3,
        weight_decay: float | Sequence[float] = 0.0,
        batch_size: int = 32,
        max_epochs: int = 200,
        validation_fraction: float = 0.2,
        patience: int = 10,
        refit: bool = False,
        standardize: bool = True,
        random_state: int = 0,
    ) -> None:
        self.hidden = hidden
        self.sharing = sharing
        self.shared_layers = shared_layers
        self.shared = shared
        self.trunk = trunk
        self.pretrained = pretrained
        self.frozen = frozen
        self.kinds = kinds
        self.same_target = same_target
        self.embed = embed
        self.balance = balance
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.refit = refit
        self.standardize = standardize
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        columns = columns_of(y)
        self.tasks_ = list(columns)
        self.check_settings(len(columns))
        self._form = dict if isinstance(y, Mapping) else pd.DataFrame if isinstance(y, pd.DataFrame) else np.ndim(y)
        rng, inputs = np.random.default_rng(self.random_state), self._inputs(X, fitting=True)
        splits = split_tasks(inputs, columns, self.validation_fraction, rng, own_rows=isinstance(X, Mapping))
        self.labels_ = labels_of(splits, self.kinds, same_target=self.same_target)
        self.classes_ = {name: labels.classes for name, labels in self.labels_.items() if labels.classes is not None}
        selection = Selection(self, splits, self.labels_, rng)
        best, self.sharing_losses_ = selection.best()
        self.validation_losses_ = [team.history for team in best.teams]
        self.sharing_, self.weight_decay_, teams = selection.refit(best) if self.refit else best
        self._teams = {name: team for team in teams for name in team.numbers}
        self.networks_ = [team.network for team in teams]
        self.accelerated_ = all(team.was_accelerated for team in teams)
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

    def transform(self, X: Any) -> Any:
        """[rows, features]: what the heads are given. Where that differs by task, the tasks' stand side by side.

        A dict of each task's rows gives a dict.
        """
        features = self._outputs(X, features=True)
        if isinstance(X, Mapping):
            return features
        return features[self.tasks_[0]] if self._features_are_alike else np.hstack(list(features.values()))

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
        trunk, columns = self._one_team().trunk(), self._columns.get(self.tasks_[0], [])
        return replace(trunk, columns=columns) if all(isinstance(name, str) for name in columns) else trunk

    def gradient_cosines(self, X: Any, y: Any) -> np.ndarray:
        """[tasks, tasks], in the order of `tasks_`: how far their gradients on what they share agree, on these rows."""
        team, inputs, columns = self._one_team(), self._inputs(X, fitting=False), columns_of(y)
        if not columns.keys() == inputs.keys() == set(self.tasks_):
            raise InputError(f"gradient_cosines needs rows and labels for just the tasks {self.tasks_}.")
        fitter, losses = Fitter(team.network, len(columns), embeddings=team.embeddings), []
        for task, name in enumerate(self.tasks_):
            rows, values = labelled(name, columns[name])
            losses.append(fitter.loss(task, team.rows(name, inputs[name].take(rows), values)))
        return fitter.learner.gradient_cosines(losses)

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        self._named = self._named.union(params)
        return self

    def given_settings(self) -> dict[str, Any]:
        """Those that the user named, or that differ from the defaults."""
        defaults = MultiTaskNetwork().get_params()
        own = self.get_params()
        return {name: value for name, value in own.items() if name in self._named or value != defaults.get(name)}

    def check_settings(self, n_tasks: int) -> None:
        for name in ("batch_size", "max_epochs", "patience"):
            whole_number(name, getattr(self, name))
        whole_number("random_state", self.random_state, least=0)
        for name, example in (("hidden", "widths, such as [64, 64]"), ("embed", "columns")):
            if not isinstance(getattr(self, name), list | tuple):
                raise InputError(f"{name} must be a list of {example}, not {getattr(self, name)!r}.")
        for width in self.hidden:
            whole_number("each width in hidden", width, most=LIMITS["size"])
        if not (isinstance(self.learning_rate, int | float) and 0 < self.learning_rate < math.inf):
            raise InputError(f"learning_rate must be a number above 0, not {self.learning_rate!r}.")
        decays = np.ravel(self.weight_decay).tolist()
        if not (decays and all(isinstance(x, int | float) and 0 <= x * self.learning_rate < 1 for x in decays)):
            raise InputError(f"weight_decay must be from 0 to below 1 / learning_rate, not {self.weight_decay!r}.")
        if not 0 <= self.validation_fraction < 1:
            raise InputError(f"validation_fraction must be 0 or more and below 1, not {self.validation_fraction}.")
        if not (self.trunk is None or callable(self.trunk)):
            raise InputError(f"trunk must be an nn.Module, or a function that makes one, not {self.trunk!r}.")
        if self.frozen and self.pretrained is None and self.trunk is None:
            raise InputError("frozen=True needs a trunk to keep. Pass pretrained or trunk.")
        layers = None if self.shared_layers is None else whole_number("shared_layers", self.shared_layers)
        check_sharing(self.sharing, layers, self.hidden, ["auto"])
        if layers and self.trunk is not None:
            raise InputError("shared_layers divides hidden, which your own trunk replaces. Leave one of them out.")
        if not self.shared and self.sharing != "trunk":
            raise InputError(f"with shared=False nothing is shared, so sharing={self.sharing!r} would do nothing.")
        fixed_weights(self.balance, n_tasks)

    def __sklearn_clone__(self) -> Self:
        duplicate: Self = super().__sklearn_clone__()
        duplicate._named = self._named
        return duplicate

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    @property
    def _features_are_alike(self) -> bool:
        return self.sharing_ == "trunk" and not (self.networks_[0].inputs or self.networks_[0].statistics)

    @property
    def _n_features_out(self) -> int:
        """For scikit-learn, which names them."""
        return cast(int, self.networks_[0].n_features) * (1 if self._features_are_alike else len(self.tasks_))

    def _inputs(self, X: Any, *, fitting: bool) -> dict[Any, Inputs]:
        known = set(self.tasks_)
        if isinstance(X, Mapping) and (unknown := [name for name in X if name not in known]):
            raise InputError(f"X has rows for {unknown[0]!r}, and the tasks are {self.tasks_}.")
        if fitting:
            self._columns = column_orders(
                X if isinstance(X, Mapping) else dict.fromkeys(self.tasks_, X), self.pretrained
            )
        if not isinstance(X, Mapping):
            inputs = Inputs.of(X, self.embed, self._columns.get(self.tasks_[0]))
            validate_data(self, X, reset=fitting, skip_check_array=True)
            return dict.fromkeys(self.tasks_, inputs)
        if not X:
            raise InputError("X has no tasks.")
        return {name: Inputs.of(X[name], self.embed, self._columns.get(name)) for name in self.tasks_ if name in X}

    def _one_team(self) -> Team:
        check_is_fitted(self, "networks_")
        if len(self.networks_) > 1:
            raise InputError("separate networks have no one trunk. Fit with shared=True and a fixed way of sharing.")
        return self._teams[self.tasks_[0]]

    def _outputs(self, X: Any, *, features: bool = False) -> dict[Any, np.ndarray]:
        check_is_fitted(self, "networks_")
        inputs = self._inputs(X, fitting=False)
        with repeatable(self.random_state):  # more threads would round differently
            return {name: self._teams[name].outputs(name, rows, features=features) for name, rows in inputs.items()}
