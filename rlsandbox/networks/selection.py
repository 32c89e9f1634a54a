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
        best, losses = self._fit("trunk" if named == "auto" else named, first), {}
        if named == "auto":
            losses["trunk"] = self._loss(best)
            for sharing in [name for name in (*SCHEMES, SEPARATE) if name != "trunk"]:
                with contextlib.suppress(CannotShareError):
                    losses[sharing] = self._loss(rival := self._fit(sharing, first))
                    best = min(best, rival, key=self._loss)
        for decay in others:
            best = min(best, self._fit(best.sharing, decay), key=self._loss)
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
        """The best that all its networks reach at one epoch. Each one's own best would flatter separate networks."""
        histories = [team.history or [0.0] for team in choice.teams]
        longest = max(map(len, histories))
        padded = [history + history[-1:] * (longest - len(history)) for history in histories]
        return float(np.average(padded, axis=0, weights=self._weights() if len(padded) > 1 else None).min())

    def _balance(self) -> Balance:
        by_rows = isinstance(self.settings.balance, str) and self.settings.balance == "rows"
        return [len(split.values) for split in self.splits.values()] if by_rows else self.settings.balance

    def _weights(self) -> np.ndarray:
        """Of each task in the validation loss."""
        validates = np.array([split.held.any() for split in self.splits.values()])
        return validates * np.array(fixed_weights(self._balance(), len(validates)) or 1.0)  # type: ignore[no-any-return]
