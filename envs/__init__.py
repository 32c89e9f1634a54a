"""Example envs to copy from. On the command line they are envs:DynaMaze-v0 and so on."""

import gymnasium

gymnasium.register("BlockingMaze-v0", "envs.blocking_maze:BlockingMaze")
gymnasium.register("Catch-v0", "envs.catch:Catch")
gymnasium.register("DeepSea-v0", "envs.deep_sea:DeepSea")
gymnasium.register("DynaMaze-v0", "envs.dyna_maze:DynaMaze")
gymnasium.register("MaximizationBias-v0", "envs.maximization_bias:MaximizationBias")
gymnasium.register("PickLargest-v0", "envs.badly_scaled:PickLargest")
gymnasium.register("ShapedGrid-v0", "envs.shaped_grid:ShapedGrid")
gymnasium.register("TenArmedTestbed-v0", "envs.testbed:TenArmedTestbed")
gymnasium.register("Trading-v0", "envs.badly_scaled:Trading")
