from .base import Agent as Agent
from .base import traced as traced
from .deep.dqn import DQN as DQN
from .deep.dqn import DQNPlus as DQNPlus
from .deep.replay import Batch as Batch
from .deep.replay import PrioritizedReplay as PrioritizedReplay
from .deep.replay import Replay as Replay
from .periodic import every as every
from .sb3 import SB3 as SB3
from .schedules import Exponential as Exponential
from .schedules import Linear as Linear
from .settings import Count as Count
from .settings import Learned as Learned
from .settings import NonNegative as NonNegative
from .settings import Positive as Positive
from .settings import Probability as Probability
from .tabular.linear import TileSarsa as TileSarsa
from .tabular.table import TabularAgent as TabularAgent
from .tabular.textbook import DoubleQLearning as DoubleQLearning
from .tabular.textbook import DynaQ as DynaQ
from .tabular.textbook import ExpectedSarsa as ExpectedSarsa
from .tabular.textbook import QLearning as QLearning
from .tabular.textbook import RandomAgent as RandomAgent
from .tabular.textbook import Sarsa as Sarsa
from .tabular.textbook import SarsaLambda as SarsaLambda

__all__: list[str]
