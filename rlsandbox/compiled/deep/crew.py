"""Which stand-ins an agent gets: the kernels for what is stock, PyTorch's compiler for the rest."""

import contextlib
from collections.abc import Iterator
from typing import Self

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.deep.replay import PrioritizedReplay, Replay
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.gathering import KernelDraw
from rlsandbox.compiled.deep.on_graphs import Graphs, TracedBackward, TracedValues
from rlsandbox.compiled.deep.on_kernels import (
    KernelBackward,
    KernelForward,
    KernelStep,
    KernelValues,
    task_paths,
)
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.compiled.deep.stock_parts import adam_settings
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.networks.shared_trunk import TaskPath

_ACTING = ("Agent.act", "Agent.random_index", "Agent.enter_episode", "Agent.begin_episode", "DQN.choose")
_VALUES = ("DQN.values", "DQN._legal_values")
PLAYING = ("Agent.predict", "Agent.env_action", "DQN.greedy", *_VALUES)
_LEARNING = ("DQN.learn", "DQN.update", "DQN.update_target", "DQN.draw_batch")


class Crew:
    def __init__(self, agent: DQN) -> None:
        self.agent, self.graphs = agent, Graphs()
        self.members: list[StandIn] = []
        self.why_not_kernels = ""
        """Why something needs PyTorch's compiler, if anything does."""
        self.why_stepped_aside = ""
        self.stepped_aside_at = 0

    @classmethod
    def for_training(cls, agent: DQN) -> Self:
        if agent.device != "cpu":
            raise NotCompilableError(f"its device is {agent.device}")
        crew = cls(agent)
        crew._enlist(KernelBackward(agent), TracedBackward(agent, crew.graphs))
        if is_stock(agent, "DQN.values"):
            crew._enlist(KernelValues(agent), TracedValues(agent, crew.graphs))
        if is_stock(agent.learner, "Learner.step"):
            with contextlib.suppress(NotCompilableError):  # any other optimizer takes its own step
                adam_settings(agent.learner)
                crew.members.append(KernelStep(agent))
        if is_stock(agent, "DQN.update", "DQN.draw_batch") and all(map(KernelDraw.can_gather, agent.replays)):
            crew.members.append(KernelDraw(agent))
        if isinstance(backward := crew.members[0], KernelBackward) and not backward.has_stock_next_value:
            paths = [path for name in ("online", "target") for path in task_paths(agent, name)]
            crew.members += [KernelForward(backward, path) for path in paths if isinstance(path, TaskPath)]
        return crew

    @classmethod
    def for_playing(cls, player: DQN, *, may_trace: bool) -> Self:
        """It stays with the player, which is thrown away after its evaluation."""
        crew = cls(player)
        if player.device == "cpu" and is_stock(player, "DQN.values"):
            crew._enlist(KernelValues(player), TracedValues(player, crew.graphs) if may_trace else None)
        crew._take_places(wary=not is_stock(player, *PLAYING))
        return crew

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Outside this block the agent is plain again, for whoever saves, copies or evaluates it."""
        self._take_places(wary=self.runs_users_code())
        try:
            yield
        finally:
            self._leave()

    def call_for_audits(self) -> None:
        for member in self.members:
            member.audit_is_due = True

    def runs_users_code(self) -> bool:
        """Whether any of it runs in Python between two calls of a stand-in, where they cannot tell that it has."""
        agent = self.agent
        has_stock_encoders = all(type(encoder) is ArrayEncoder for encoder in agent.encoders)
        return not (
            is_stock(agent, *_ACTING, *_VALUES, *_LEARNING)
            and has_stock_encoders
            and all(map(_is_stock_replay, agent.replays))
            and KernelStep in map(type, self.members)
        )

    def _enlist(self, on_kernels: StandIn, traced: StandIn | None) -> None:
        try:
            on_kernels.prepare()
            self.members.append(on_kernels)
        except NotCompilableError as error:
            self.why_not_kernels = self.why_not_kernels or str(error)
            self.members += [traced] if traced else []

    def _take_places(self, *, wary: bool) -> None:
        for member in self.members:
            member.is_wary, member.must_check = wary, True
            member.step_aside, member.alert_all = self.step_aside, self._alert_all
            if vars(member.owner).get(member.method) is None:  # a hook may have put its own there
                vars(member.owner)[member.method] = member

    def _leave(self) -> None:
        for member in self.members:
            if vars(member.owner).get(member.method) is member:
                del vars(member.owner)[member.method]

    def step_aside(self, reason: str) -> None:
        """All that was computed so far stands, as a stand-in checks before it acts."""
        self._leave()
        self.members, self.why_stepped_aside = [], reason
        self.stepped_aside_at = self.agent._tally.steps

    def _alert_all(self) -> None:
        for member in self.members:
            member.must_check = True


def _is_stock_replay(replay: Replay) -> bool:
    own = "PrioritizedReplay" if type(replay) is PrioritizedReplay else "Replay"
    return is_stock(replay, *(f"{own}.{name}" for name in ("add", "draw", "weights", "report_errors")), "Replay.sample")
