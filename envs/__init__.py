"""Example envs to copy from. On the command line they are envs:DynaMaze-v0 and so on."""

import gymnasium

gymnasium.register("BlockingMaze-v0", "envs.blocking_maze:BlockingMaze")
gymnasium.register("DynaMaze-v0", "envs.dyna_maze:DynaMaze")
gymnasium.register("MaximizationBias-v0", "envs.maximization_bias:MaximizationBias")
gymnasium.register("TenArmedTestbed-v0", "envs.testbed:TenArmedTestbed")
