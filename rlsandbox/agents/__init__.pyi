from .base import Agent as Agent
from .dqn import DQN as DQN
from .dqn import DQNPlus as DQNPlus
from .linear import TileSarsa as TileSarsa
from .replay import Batch as Batch
from .replay import PrioritizedReplay as PrioritizedReplay
from .replay import Replay as Replay
from .sb3 import SB3 as SB3
from .schedules import Exponential as Exponential
from .schedules import Linear as Linear
from .settings import Count as Count
from .settings import Learned as Learned
from .settings import NonNegative as NonNegative
from .settings import Positive as Positive
from .settings import Probability as Probability
from .tabular import TabularAgent as TabularAgent
from .textbook import DoubleQLearning as DoubleQLearning
from .textbook import DynaQ as DynaQ
from .textbook import ExpectedSarsa as ExpectedSarsa
from .textbook import QLearning as QLearning
from .textbook import RandomAgent as RandomAgent
from .textbook import Sarsa as Sarsa
from .textbook import SarsaLambda as SarsaLambda

__all__: list[str]
