"""Each lowered operation against PyTorch, on PyTorch's own samples and on the edges of floating point.

With ALL_OPERATIONS=1 in the environment, it takes every sample of every operation that PyTorch has samples for.
"""

import itertools
import math
import os

import numpy as np
import pytest
import torch
from programs import calls_in, cloned, compiled, copy_of
from torch.nn import functional
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.tensors import program, vectors
from rlsandbox.core.errors import EnginesDisagreeError

IS_THOROUGH = bool(os.environ.get("ALL_OPERATIONS"))
LOWERED = """
    abs add addcdiv addcmul addmm amax amin argmax argmin bmm cat ceil clamp clone div dot eq exp expm1 floor gather ge
    gt index_put index_select le lerp log log1p log_softmax logical_and logical_not logical_or logical_xor logsumexp lt
    masked_fill matmul max maximum mean min minimum mm mul mv ne neg reciprocal remainder rsqrt rsub scatter scatter_add
    select sigmoid sign softmax sqrt square stack std sub sum tanh var where __getitem__ constant_pad_nd
    linalg.vector_norm nn.functional.conv1d nn.functional.conv2d nn.functional.cross_entropy nn.functional.elu
    nn.functional.embedding nn.functional.huber_loss nn.functional.layer_norm nn.functional.leaky_relu
    nn.functional.linear nn.functional.mse_loss nn.functional.relu nn.functional.silu nn.functional.softplus
"""
CALLED = "cumsum sort topk erf nn.functional.batch_norm nn.functional.max_pool2d"
UNDEFINED = ("empty", "new_empty", "as_strided", "resize", "jiterator", "item")
"""Their results hold whatever lay in memory, they need a GPU, or they give no tensor."""
CHOSEN = [
    op
    for op in op_db
    if (IS_THOROUGH and not op.name.startswith(UNDEFINED)) or op.name in {*LOWERED.split(), *CALLED.split()}
]
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    1e-42,
    1e-8,
    -1e-4,
    20.0,
    88.5,
    89.0,
    -90.0,
    -110.0,
    3e38,
    math.inf,
    -math.inf,
    math.nan,
]


def with_gradients(op, sample):
    """A function of the sample's tensors that gives the results, and their gradients where there are any."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = [
            each.detach().requires_grad_(leaves[place].requires_grad)
            for place, each in zip(places, tensors, strict=True)
        ]
        filled = [given[places.index(place)] if place in places else leaf for place, leaf in enumerate(leaves)]
        first, arguments, keywords = pytree.tree_unflatten(filled, structure)
        results = [each for each in pytree.tree_leaves(op.op(first, *arguments, **keywords)) if torch.is_tensor(each)]
        differentiable = [each for each in results if each.requires_grad and each.is_floating_point()]
        total = sum((each * torch.linspace(-1, 2, each.numel()).view(each.shape)).sum() for each in differentiable)
        wanted = [each for each in given if each.requires_grad]
        return cloned([results, torch.autograd.grad(total, wanted, allow_unused=True) if differentiable else []])

    return function, [leaves[place].detach() for place in places]


def run_seeded(function, tensors):
    torch.manual_seed(0)
    copies = list(map(copy_of, tensors))
    return function(*copies), copies


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", CHOSEN, ids=lambda op: f"{op.name}{op.variant_test_name and '.'}{op.variant_test_name}")
def test_an_operation_and_its_gradient_are_pytorchs(op):
    checked = 0
    for dtype in (torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool):
        if dtype not in op.supported_dtypes("cpu"):
            continue
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=dtype.is_floating_point and op.supports_autograd))
        count = (40 if IS_THOROUGH else 4) if dtype == torch.float32 else (8 if IS_THOROUGH else 1)
        for sample in samples[len(samples) // 2 % max(1, len(samples) // count) :: max(1, len(samples) // count)][
            :count
        ]:
            function, tensors = with_gradients(op, sample)
            try:
                expected = run_seeded(function, tensors)
                run = compiled(function, *map(copy_of, tensors))
            except (NotCompilableError, RuntimeError, NotImplementedError):  # to refuse is never wrong
                continue
            torch.testing.assert_close(run_seeded(run, tensors), expected, rtol=2e-4, atol=2e-4, equal_nan=True)
            checked += 1
    assert checked or op.name not in LOWERED.split() or torch.float32 not in op.supported_dtypes("cpu")


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "expm1", "tanh", "sigmoid", "sqrt", "rsqrt", "relu", "sign"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_function_is_within_a_few_last_bits_and_has_pytorchs_edges(name, dtype):
    sizes = np.exp(np.random.default_rng(0).uniform(-20, 4.4, 2_000))
    values = torch.tensor([*EDGES, *sizes, *-sizes], dtype=dtype)
    run = compiled(getattr(torch, name), torch.ones_like(values))
    exact, bits = getattr(torch, name)(values.double()), torch.finfo(dtype)
    torch.testing.assert_close(run(values), exact.to(dtype), rtol=4 * bits.eps, atol=bits.tiny, equal_nan=True)
    assert not calls_in(run.program)


@pytest.mark.parametrize(
    "function",
    [
        *(torch.maximum, torch.minimum, torch.div, torch.mul, torch.eq, torch.ne, torch.lt, torch.ge),
        lambda a, b: a.clamp(b, b + 1),
        lambda a, b: [
            getattr(torch.stack([a, b, a], axis), name)(axis) for name in ("max", "min", "sum") for axis in (0, 1)
        ],
        lambda a, b: [getattr(torch.stack([a, b], 1), name)(1) for name in ("softmax", "log_softmax", "logsumexp")],
        lambda a, b: a[:, None] @ b[None, :20],
    ],
)
def test_nan_and_infinity_spread_as_in_pytorch(function):
    a, b = torch.tensor(
        list(itertools.product([0.0, 2.0, -3.0, math.inf, -math.inf, math.nan], repeat=2))
    ).T.contiguous()
    run = compiled(lambda *given: cloned(function(*given)), torch.ones_like(a), torch.ones_like(b))
    torch.testing.assert_close(run(a, b), cloned(function(a, b)), equal_nan=True)


@pytest.mark.parametrize(
    ("function", "wraps"),
    [
        (lambda table, index: table[index], True),
        (lambda table, index: table.index_select(0, index), False),
        (lambda table, index: table.gather(0, index[:, None]), False),
        (lambda table, index: functional.embedding(index, table), False),
        (lambda table, index: table.scatter(0, index[:, None], 1.0), False),
        (lambda table, index: table.index_put([index], torch.ones(()), accumulate=True), True),
        (lambda table, index: functional.cross_entropy(table.T, index), False),
        (lambda table, index: functional.one_hot(index, 5), False),
    ],
)
def test_an_index_is_checked(function, wraps):
    table = torch.arange(10.0).view(5, 2)
    run = compiled(function, table, torch.tensor([0, 0]))
    for index in ([4, 1], [-5, -1]) if wraps else ([4, 1],):
        torch.testing.assert_close(run(table, torch.tensor(index)), function(table, torch.tensor(index)))
    for wrong in (5, -6 if wraps else -1, 2**40):
        with pytest.raises((EnginesDisagreeError, RuntimeError, IndexError), match=r"(?i)index|class"):
            run(table, torch.tensor([1, wrong]))


@pytest.fixture(params=["this", "haswell", "x86-64"])
def any_processor(request, monkeypatch):
    """With vectors of 16, 8 and 4 lanes, as far as this machine can run them."""
    features = {"haswell": "+avx2,+fma", "x86-64": "+sse2"}.get(request.param)
    if features:
        if not set(features.split(",")) <= set(vectors.processor().features.split(",")):
            pytest.skip("this processor lacks those instructions")
        monkeypatch.setenv("NUMBA_CPU_NAME", request.param)
        monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    compilers = {}
    monkeypatch.setattr(program, "_kernels", {})
    monkeypatch.setattr(
        program, "_compiler", lambda how, new=program._compiler.__wrapped__: compilers.setdefault(how, new(how))
    )
    vectors.processor.cache_clear()
    yield
    vectors.processor.cache_clear()


def test_products_and_their_gradients_are_right_in_ragged_tiles_of_any_width(any_processor):
    def function(a, b):
        a, b = a.requires_grad_(), b.requires_grad_()
        product = functional.linear(a, b)
        return cloned([product, torch.autograd.grad(product.tanh().log_softmax(1)[:, 0].sum(), [a, b])])

    for rows, depth, columns in [(1, 64, 64), (64, 4, 2), (37, 19, 83), (9, 70, 16), (130, 1, 5)]:
        a, b = (torch.randn(size, depth, generator=torch.Generator().manual_seed(size)) / 3 for size in (rows, columns))
        run = compiled(function, torch.zeros_like(a), torch.zeros_like(b))
        torch.testing.assert_close(run(a, b), function(a.clone(), b.clone()), rtol=1e-4, atol=1e-5)
        assert not calls_in(run.program)


def test_a_long_sum_is_as_exact_as_pytorchs():
    values = torch.full((2**22,), 0.1)
    assert compiled(torch.sum, values)(values).item() == pytest.approx(values.double().sum().item(), rel=1e-7)


def test_a_small_convolution_is_lowered_and_a_large_one_is_left_to_pytorch():
    def calls(size):
        return calls_in(compiled(functional.conv2d, torch.zeros(32, 4, size, size), torch.zeros(8, 4, 3, 3)).program)

    assert (calls(10), calls(84)) == (set(), {"aten.convolution.default"})
