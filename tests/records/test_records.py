from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox.core.fingerprints import digest, fingerprint
from rlsandbox.records.archive import read_archive, write_archive
from rlsandbox.records.files import file_name
from rlsandbox.records.snapshots import UnsavableError, capture, capture_attributes, restore, restore_attributes

KEYS = st.integers() | st.text() | st.tuples(st.integers(), st.booleans()) | st.sampled_from(["$array", "items", "a/b"])
STATE = st.recursive(
    st.none() | st.floats(allow_nan=False) | KEYS | st.frozensets(KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner) | st.lists(inner).map(deque),
    max_leaves=12,
)


@given(STATE)
def test_plain_state_survives_a_file(tmp_path_factory, state):
    path = tmp_path_factory.mktemp("archive") / "state.safetensors"
    write_archive(path, {"state": capture(state, "state")})
    assert restore(read_archive(path)["state"]) == state


def test_arrays_keep_their_values_whatever_their_layout(tmp_path):
    arrays = [np.arange(6).reshape(2, 3).T, np.array(2.5), np.empty((0, 3), np.float32), np.array([True, False])]
    write_archive(tmp_path / "a", {"arrays": arrays})
    for loaded, array in zip(read_archive(tmp_path / "a")["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(loaded, array, strict=True)


def test_a_long_deque_of_transitions_is_saved_and_does_not_grow_the_header(tmp_path):
    def saved(count):
        steps = deque((np.full(4, step, np.float32), 1, 0.5, np.arange(2) + step, False) for step in range(count))
        write_archive(tmp_path / "a", {"agent/memory": capture(steps, "memory")})
        return steps, int.from_bytes((tmp_path / "a").read_bytes()[:8], "little")

    (_, short_header), (steps, long_header) = saved(6_000), saved(12_000)
    assert long_header < 1.05 * short_header < 2e6  # safetensors refuses one of 100 MB
    loaded = restore(read_archive(tmp_path / "a")["agent/memory"])
    assert len(loaded) == 12_000
    for index in (0, 4_999, 5_000, -1):
        for value, original in zip(loaded[index], steps[index], strict=True):
            np.testing.assert_array_equal(value, original, strict=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e5m2, torch.int8, torch.complex64])
def test_a_tensor_of_any_type_is_saved_and_digested(dtype, tmp_path):
    tensor = torch.tensor([1, 3]).to(dtype)
    write_archive(tmp_path / "a", {"tensor": capture(tensor, "tensor")})
    loaded = restore(read_archive(tmp_path / "a")["tensor"])
    assert (loaded.dtype, loaded.tolist()) == (dtype, [1, 3])
    assert digest(loaded) == digest(tensor) != digest(torch.tensor([1, 2]).to(dtype))


def test_restoring_keeps_special_dicts_what_they_are():
    assert restore(capture(defaultdict(list, {1: [2]}), "x"), defaultdict(list))[5] == []
    assert restore(capture(Counter("aab"), "x"), Counter()).most_common(1) == [("a", 2)]


def test_nested_defaultdicts_come_back_from_their_factory():
    outer = defaultdict(lambda: defaultdict(int))
    outer[1][2] = 3
    assert restore(capture(outer, "x"), defaultdict(outer.default_factory))[1][9] == 0


def test_two_names_for_one_array_stay_so_and_a_view_is_not_checkpointed():
    first, second = np.zeros(2), np.zeros(2)
    attributes = {"a": first, "b": second, "current": first}
    learned = {"a": np.ones(2), "b": (other := np.full(2, 2.0)), "current": other}
    restore_attributes(capture_attributes(learned, "x", exact=True), attributes)
    assert (attributes["a"][0], attributes["b"][0], attributes["current"] is attributes["b"]) == (1, 2, True)
    with pytest.raises(UnsavableError, match="view the same memory"):
        capture_attributes({"q": first, "row": first[1:]}, "x", exact=True)


def test_state_that_needs_pickle_is_named():
    with pytest.raises(UnsavableError, match=r"agent\.helper is a Path|agent\.helper is a PosixPath"):
        capture({"helper": Path()}, "agent")


@given(st.lists(st.text() | st.sampled_from(["../x", "ALE/Pong-v5", "q", "Q", "NUL", ".", "a" * 300]), unique=True))
def test_labels_get_distinct_harmless_file_names(labels):
    names = []
    for label in labels:
        names.append(file_name(label, names))
    assert len({name.lower() for name in names}) == len(labels)
    assert all(Path(name).name == name and name[0] != "." and len(name) < 100 and name != "NUL" for name in names)


def defined(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return digest(namespace["Agent"])


SOURCE = """
CONFIG = {"scale": 2}
def helper(x, offset=1):
    return [CONFIG["scale"] * y + offset for y in x]
class Agent:
    limit = 3
    @staticmethod
    def hook(x):
        return helper(x)
"""


@pytest.mark.parametrize(("old", "new"), [("2}", "5}"), ("offset=1", "offset=0"), ("* y", "/ y"), ("= 3", "= 4")])
def test_an_edit_anywhere_that_a_class_reaches_changes_its_digest(old, new):
    assert defined(SOURCE.replace(old, new)) != defined(SOURCE)


@pytest.mark.parametrize(
    "held",
    [
        "collections.defaultdict(lambda: {})",
        "numpy.random.default_rng({})",
        "functools.cached_property(lambda self: {})",
        "functools.partialmethod(max, {})",
        "fractions.Fraction({}, 7)",
        "array.array('i', [{}])",
    ],
)
def test_so_does_a_value_inside_a_library_object(held):
    source = f"import array, collections, fractions, functools, numpy\nclass Agent:\n    held = {held}"
    assert defined(source.format(1)) == defined(source.format(1)) != defined(source.format(2))


@pytest.mark.parametrize(
    "source",
    [
        "import pydantic\nclass Config(pydantic.BaseModel):\n    size: int = {}\ndef made():\n    return Config()",
        "import threading\nHELD = threading.local()\nHELD.size = {}\ndef made():\n    return HELD.size",
        "import torch\nNET = torch.nn.Linear(1, 1, False)\nNET.weight.data[:] = {}\nmade = torch.jit.script(NET)",
        "def small():\n    return {}\ndef made():\n    return globals()['small']()",
        "import random\nmade = random.Random({})",
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_fingerprint_reaches_further(source):
    def taken(value):
        exec(source.format(value), namespace := {"__name__": "__main__"})
        return fingerprint(namespace["made"]).digest

    assert taken(1) == taken(1) != taken(2)


def test_comments_and_unrelated_code_do_not():
    assert defined(f"# a comment\nother = 1\n{SOURCE}") == defined(SOURCE)
