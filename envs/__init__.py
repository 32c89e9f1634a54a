"""Example envs to copy from. On the command line they are envs:DynaMaze-v0 and envs:MaximizationBias-v0."""

import gymnasium

gymnasium.register("DynaMaze-v0", "envs.dyna_maze:DynaMaze")
gymnasium.register("MaximizationBias-v0", "envs.maximization_bias:MaximizationBias")
