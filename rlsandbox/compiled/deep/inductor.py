"""Every use of PyTorch's compiler. Its entry points are half private, so this is the file to check after an upgrade.

A function is traced as it really runs, backward pass included. Each tensor that it touched becomes an input, so the
graph holds no values, and one compiled package serves every seed and setting. AOTInductor turns the graph into C++.
"""

import contextlib
import functools
import hashlib
import math
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import filelock
import torch
from rich.console import Console
from torch import Tensor, fx
from torch.distributions import Distribution
from torch.torch_version import TorchVersion

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.caches import private_folder
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.core.sources_on_disk import own_source_digest

TORCH_VERSIONS = ("2.13", "2.14")
"""From, and up to but not including. With any other, agents that need this file take the reference engine."""

_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "cpp.threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    "compile_threads": 1,
    "aot_inductor.enable_line_tables": False,
}
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_LEAVE_TORCH = {"numpy", "tolist", "item", "__array__", "__float__", "__int__", "__index__", "__bool__", "__repr__"}

Program = Callable[[list[Tensor]], list[Tensor]]


class PlainValueError(RuntimeError):
    """A trace would freeze whatever came of a tensor once it had left torch."""


@dataclass(frozen=True)
class Graph:
    module: fx.GraphModule
    inputs: list[Tensor]
    """The arguments, and then the other tensors that the function touched: those very objects."""
    draws: list[Callable[[], Tensor]]
    """To be called in turn for the rest of its inputs."""

    def examples(self) -> list[Tensor]:
        with GlobalRandomness(0):
            return [*map(_blank_like, self.inputs), *(draw() for draw in self.draws)]

    @functools.cached_property
    def digest(self) -> str:
        machine = torch.__version__, platform.machine(), torch.backends.cpu.get_cpu_capability()
        facts = (
            self.module.code,
            list(map(signature, self.examples())),
            machine,
            own_source_digest("compiled/deep/inductor.py"),
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def signature(tensor: Tensor) -> tuple[Any, ...]:
    """Compiled code checks none of this, so its caller must."""
    return tensor.shape, tensor.stride(), tensor.dtype


def require_compiler() -> None:
    lowest, beyond = TORCH_VERSIONS
    if not lowest <= TorchVersion(torch.__version__) < beyond:
        raise NotCompilableError(f"compiling it is tested only with torch {lowest}: pip install 'torch=={lowest}.*'")
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError:
        raise NotCompilableError("compiling it needs a C++ compiler: install g++, or set CXX to one") from None


def trace(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]) -> Graph:
    """Runs `function`, with all its effects."""
    from torch.fx.experimental.proxy_tensor import make_fx

    aten = torch.ops.aten

    def on_copies(*tensors: Tensor) -> list[Tensor]:
        with _StayInTorch():
            return [result.detach().clone() for result in function(*map(Tensor.clone, tensors))]

    # A distribution checks its arguments in Python. Audits still do so.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(Distribution, "_validate_args", False):
        module = make_fx(on_copies, decomposition_table={aten.mm.default: _mm, aten.addmm.default: _addmm})(*arguments)
    held, draws = _lift_tensors(module), _lift_draws(module.graph)
    for node in module.graph.nodes:
        node.meta.clear()
    return Graph(fx.GraphModule({}, module.graph), [*arguments, *held], draws)


def _lift_tensors(module: fx.GraphModule) -> list[Tensor]:
    """Make an input of each tensor that the graph holds."""
    nodes: dict[Tensor, fx.Node] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        if not isinstance(tensor := getattr(module, node.target), Tensor):
            raise NotCompilableError(f"its graph holds a {type(tensor).__name__}")
        if tensor not in nodes:
            nodes[tensor] = _new_input(module.graph)
            nodes[tensor].meta["val"] = tensor.detach()
        node.replace_all_uses_with(nodes[tensor])
        module.graph.erase_node(node)
    return list(nodes)


def _lift_draws(graph: fx.Graph) -> list[Callable[[], Tensor]]:
    """Make an input of each random draw. The compiler would reorder them, and drop those that go unused."""
    draws = []
    for node in [node for node in graph.nodes if _is_draw(node)]:
        operation: Any = node.target
        is_in_place, tensors = operation._schema.is_mutable, node.all_input_nodes
        needs_only_a_shape = len(tensors) == 1 and (is_in_place or "_like" in operation.name())
        if tensors and not needs_only_a_shape:
            break  # it depends on values, as multinomial does, and the later ones must come after it
        arguments = fx.node.map_arg(node.args, lambda each: _blank_like(each.meta["val"]))
        draws.append(functools.partial(operation, *arguments, **node.kwargs))
        drawn = _new_input(graph)
        if is_in_place:
            node.target, node.args, node.kwargs = torch.ops.aten.copy_.default, (tensors[0], drawn), {}
        else:
            node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (drawn,), {}
    return list(draws)


def _is_draw(node: fx.Node) -> bool:
    """Attention is tagged as one too, for a dropout that it does not do on the CPU."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


def _new_input(graph: fx.Graph) -> fx.Node:
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    with graph.inserting_after(inputs[-1]):
        return graph.placeholder(f"input_{len(inputs)}")


def _blank_like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For bookkeeping in the middle of a trace."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def load(graph: Graph, title: str) -> Program:
    """Compiled once for all processes, and kept on disk under the graph's digest."""
    require_compiler()  # even where the cache would do, so that a result never depends on what is cached
    try:
        package = _cache_folder() / f"{graph.digest}.pt2"
        with filelock.FileLock(package.with_suffix(".lock")):
            if not package.exists():
                _compile(graph, package, title)
        return _loaded(package)
    except Exception as error:
        cause = next(iter(str(error).splitlines()), "")[:160]
        raise NotCompilableError(f"PyTorch's compiler fails on it ({type(error).__name__}: {cause})") from error


def _cache_folder() -> Path:
    """Not PyTorch's default, which any user of the machine could have made and filled."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    default = default_cache_dir()
    chosen = os.environ.get(_CACHE_VARIABLE) or default  # PyTorch itself sets it to the default
    return private_folder(tempfile.gettempdir() if Path(chosen) == Path(default) else chosen)


@functools.cache
def _loaded(package: Path) -> Program:
    return torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1).run


def _compile(graph: Graph, package: Path, title: str) -> None:
    from torch._inductor import aoti_compile_and_package

    partial = package.with_suffix(f".{os.getpid()}.pt2")
    print(f"Compiling {title}, once. It takes up to half a minute.", file=sys.stderr, flush=True)
    with (
        Console(stderr=True).status("compiling") if sys.stderr.isatty() else contextlib.nullcontext(),
        _working_in(package.parent / "inductor"),
        warnings.catch_warnings(action="ignore"),
        GlobalRandomness(0),
        torch.no_grad(),
    ):
        exported = torch.export.export(graph.module, tuple(graph.examples()), strict=False).run_decompositions({})
        _merge_repeats(exported.graph_module)
        aoti_compile_and_package(exported, package_path=str(partial), inductor_configs=dict(_OPTIONS))
    partial.replace(package)


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """The variable moves all of the compiler's own files but its precompiled headers."""
    from torch._inductor import codecache

    headers = folder / "precompiled_headers"
    with (
        mock.patch.dict(os.environ, {_CACHE_VARIABLE: str(folder)}),
        mock.patch.multiple(codecache, _HEADER_DIR=str(headers), _HEADER_LOCK_DIR=str(headers / "locks")),
    ):
        yield


def _merge_repeats(module: fx.GraphModule) -> None:
    """A pass that is made twice, such as for the loss and for the logged value, is then made once."""
    results = set(module.graph.output_node().all_input_nodes)
    first_of_kind: dict[str, fx.Node] = {}
    for node in list(module.graph.nodes):
        is_pure = node.op == "call_function" and not _is_draw(node) and not node.is_impure()
        if is_pure and node not in results and "empty" not in str(node.target):
            first = first_of_kind.setdefault(repr((node.target, node.args, node.kwargs)), node)
            if first is not node:
                node.replace_all_uses_with(first)
                module.graph.erase_node(node)
    module.recompile()


def _mm(left: Tensor, right: Tensor) -> Any:
    """For a thin matrix, as with one state or two actions, a call into BLAS would cost more than the sums."""
    if left.dim() == right.dim() == 2 and (left.shape[1], left.dtype) == (len(right), right.dtype):
        sizes = *left.shape, right.shape[1]
        if min(sizes) <= 8 and math.prod(sizes) <= 2**18:
            return (left[:, :, None] * right[None]).sum(1)
    return NotImplemented


def _addmm(biases: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    """Apart, the biases are added in one loop with what follows."""
    if scales or biases.dtype != left.dtype:
        return NotImplemented
    product = _mm(left, right)
    return biases + (left.mm(right) if product is NotImplemented else product)


class _StayInTorch(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in _LEAVE_TORCH or (name == "__set__" and function.__self__.__name__ == "data"):
            raise PlainValueError
        return function(*args, **kwargs or {})
