from rlsandbox.core.plain import as_plain, holds_object


def test_an_object_is_found_at_any_depth():
    assert holds_object(as_plain(len))
    assert holds_object(as_plain({"layers": [1, (2, len)]}))


def test_text_that_looks_like_the_mark_of_an_object_is_none():
    assert not holds_object(as_plain({"labels": ["$object", 1, None]}))
