"""Fits what a `MultiTaskNetwork` leaves open, and keeps what does best on the validation rows."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlsandbox.core.errors import InputError
from rlsandbox.core.randomness import repeatable
from rlsandbox.networks.balancing import Balance, fixed_weights
from rlsandbox.networks.labels import Labels
from rlsandbox.networks.sharing import SCHEMES, CannotShareError, Scheme
from rlsandbox.networks.splitting import Split
from rlsandbox.networks.teams import Team

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork

SEPARATE = "separate"
_TIE_BREAK = 1e-9


class Choice(NamedTuple):
    sharing: str | Scheme
    weight_decay: float
    teams: list[Team]


@dataclass
class Selection:
    settings: "MultiTaskNetwork"
    splits: Mapping[Any, Split]
    labels: Mapping[Any, Labels]
    rng: np.random.Generator

    def best(self) -> tuple[Choice, dict[Any, float]]:
        """The scheme is chosen at the first weight decay, and then the decay. With it come the schemes' losses."""
        first, *others = np.ravel(self.settings.weight_decay).tolist()
        named = self.settings.sharing if self.settings.shared else SEPARATE
        if (named == "auto" or others) and not self._weights().any():
            raise InputError("to choose sharing or weight_decay takes validation rows, and there are none.")
        best = self._fit("trunk" if named == "auto" else named, first)
        if named != "auto" and not others:
            return best, {}
        lowest = self._loss(best)
        losses = {"trunk": lowest} if named == "auto" else {}
        for sharing in [name for name in (*SCHEMES, SEPARATE) if name != "trunk" and named == "auto"]:
            with contextlib.suppress(CannotShareError):
                losses[sharing] = self._loss(rival := self._fit(sharing, first))
                best, lowest = (rival, losses[sharing]) if losses[sharing] < lowest else (best, lowest)
        for decay in others:
            loss = self._loss(rival := self._fit(best.sharing, decay))
            best, lowest = (rival, loss) if loss < lowest else (best, lowest)
        return best, losses

    def refit(self, choice: Choice) -> Choice:
        """Anew on all rows, each network for as many epochs as served it best."""
        epochs = [int(np.argmin(team.history)) + 1 if team.history else None for team in choice.teams]
        return self._fit(choice.sharing, choice.weight_decay, epochs)

    def _fit(self, sharing: str | Scheme, weight_decay: float, epochs: Sequence[int | None] = ()) -> Choice:
        """Every candidate meets the same random numbers as it would if it were asked for by name."""
        splits = {name: split.unheld() if epochs else split for name, split in self.splits.items()}
        alone, rng, teams = sharing == SEPARATE, copy.deepcopy(self.rng), []
        with repeatable(self.settings.random_state):
            for number, own in enumerate([{name: split} for name, split in splits.items()] if alone else [splits]):
                team = Team(self.settings, "trunk" if alone else sharing, own, self.labels)
                balance = "equal" if alone else self._balance()
                team.fit(self.settings, own, rng, balance, weight_decay, epochs[number] if epochs else None)
                teams.append(team)
        return Choice(sharing, weight_decay, teams)

    def _loss(self, choice: Choice) -> float:
        """One less the score on the validation rows. Cross-entropy would prefer a timid network to an accurate one."""
        teams = {name: team for team in choice.teams for name in team.numbers}
        with repeatable(self.settings.random_state):
            errors = [self._error(teams[name], name, split) for name, split in self.splits.items()]
        fitted_loss = np.mean([min(team.history) for team in choice.teams if team.history])
        return float(np.average(errors, weights=self._weights()) + _TIE_BREAK * fitted_loss)

    def _error(self, team: Team, name: Any, split: Split) -> float:
        if not split.held.any():
            return 0.0
        labels, truth = self.labels[name], split.values[split.held]
        predicted = labels.decode(team.outputs(name, split.inputs.take(split.held)))
        if labels.classes is not None:
            return float(np.mean(predicted != truth))
        variance = labels.scale**2 if self.settings.same_target else split.values.var() or 1.0
        return float(np.mean((predicted - truth) ** 2) / variance)

    def _balance(self) -> Balance:
        by_rows = isinstance(self.settings.balance, str) and self.settings.balance == "rows"
        return [len(split.values) for split in self.splits.values()] if by_rows else self.settings.balance

    def _weights(self) -> np.ndarray:
        """Of each task in the validation loss."""
        validates = np.array([split.held.any() for split in self.splits.values()])
        return validates * np.array(fixed_weights(self._balance(), len(validates)) or 1.0)  # type: ignore[no-any-return]
