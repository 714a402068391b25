"""Whatever a kernel read from Python, the next launch sees it changed."""

import array
import collections
import functools
import os
import types

import numpy as np
import pytest

import tilewright as tw

FACTOR = 1
SIZES = [1]
OPTIONS = {"size": 1}
settings = types.ModuleType("settings")
settings.size = 1


class Plain:
    shared = 1

    def __init__(self):
        self.own = 1

    def method(self):
        return self.own * FACTOR

    def __call__(self):
        return FACTOR

    def __bool__(self):
        return self.own > 1

    @classmethod
    def of_class(cls):
        return FACTOR

    @staticmethod
    def of_nothing():
        return FACTOR


class Slotted:
    __slots__ = ("size",)


plain, slotted = Plain(), Slotted()
slotted.size = 1


def helper(size=1):
    return size * FACTOR


def two():
    return 2


def by_keyword(*, size=1, options=OPTIONS):
    return size * options["size"]


partial = functools.partial(helper, size=1)
EXTRA, NOTHING = {}, {}


def set_factor(patch):
    patch.setitem(globals(), "FACTOR", 2)


CASES = {
    "class method": (
        lambda: Plain.of_class(),
        lambda patch: patch.setattr(Plain, "of_class", classmethod(lambda cls: 2)),
    ),
    "keyword default": (
        lambda: by_keyword(),
        lambda patch: patch.setitem(by_keyword.__kwdefaults__, "size", 2),
    ),
    "partial": (lambda: partial(), lambda patch: patch.setitem(partial.keywords, "size", 2)),
    "dict truth": (lambda: 2 if EXTRA else 1, lambda patch: patch.setitem(EXTRA, "new", 0)),
    "object truth": (lambda: 2 if plain else 1, lambda patch: patch.setattr(plain, "own", 2)),
    "dict equality": (
        lambda: 1 if EXTRA == NOTHING else 2,
        lambda patch: patch.setitem(EXTRA, "new", 0),
    ),
    "text": (lambda: 1 if str(EXTRA) == "{}" else 2, lambda patch: patch.setitem(EXTRA, "new", 0)),
    "static call": (lambda: tw.static_eval(plain()), set_factor),
    "static class method": (lambda: tw.static_eval(plain.of_class()), set_factor),
    "static static method": (lambda: tw.static_eval(Plain.of_nothing()), set_factor),
    "static partial": (lambda: tw.static_eval(partial()), set_factor),
    "static default": (
        lambda: tw.static_eval(by_keyword()),
        lambda patch: patch.setitem(OPTIONS, "size", 2),
    ),
    "static getattr": (
        lambda: tw.static_eval(getattr(settings, "size", 0)),
        lambda patch: patch.setattr(settings, "size", 2),
    ),
    "global": (lambda: FACTOR, set_factor),
    "helper": (lambda: helper(), lambda patch: patch.setitem(globals(), "helper", two)),
    "code": (lambda: helper(), lambda patch: patch.setattr(helper, "__code__", two.__code__)),
    "default": (lambda: helper(), lambda patch: patch.setattr(helper, "__defaults__", (2,))),
    "builtin": (lambda: abs(1), lambda patch: patch.setitem(globals(), "abs", lambda x: 2)),
    "module": (lambda: settings.size, lambda patch: patch.setattr(settings, "size", 2)),
    "class": (lambda: plain.shared, lambda patch: patch.setattr(Plain, "shared", 2)),
    "shadow": (lambda: plain.shared, lambda patch: patch.setitem(vars(plain), "shared", 2)),
    "instance": (lambda: plain.method(), lambda patch: patch.setattr(plain, "own", 2)),
    "slot": (lambda: slotted.size, lambda patch: patch.setattr(slotted, "size", 2)),
    "key": (lambda: OPTIONS["size"], lambda patch: patch.setitem(OPTIONS, "size", 2)),
    "new key": (lambda: OPTIONS.get("new", 1), lambda patch: patch.setitem(OPTIONS, "new", 2)),
    "list": (lambda: SIZES[-1], lambda patch: SIZES.append(2)),
    "static list": (lambda: tw.static_eval(max(SIZES)), lambda patch: SIZES.append(2)),
    "static dict": (
        lambda: tw.static_eval(len(OPTIONS)),
        lambda patch: patch.setitem(OPTIONS, "new", 2),
    ),
    "static helper": (lambda: tw.static_eval(helper()), set_factor),
    "static module": (
        lambda: tw.static_eval(settings.size),
        lambda patch: patch.setattr(settings, "size", 2),
    ),
    "static method": (
        lambda: tw.static_eval(plain.method()),
        lambda patch: patch.setattr(plain, "own", 2),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_is_seen(monkeypatch, case):
    read, change = CASES[case]
    SIZES[:] = [1]

    @tw.kernel
    def write(out):
        tw.store(out, 0, read())

    before, after = np.zeros((2, 1), np.int32)
    write[1](before)
    change(monkeypatch)
    write[1](after)
    assert (before[0], after[0]) == (1, 2)


def test_nothing_is_compiled_again_without_a_change():
    translations = []

    @tw.kernel
    def count(out):
        tw.static_eval(translations.append(plain.method() + plain() + partial()))
        tw.store(out, 0, Plain.of_class() + by_keyword() + bool(plain) + len(str(OPTIONS)))
        tw.store(out, 0, helper() + SIZES[0] + plain.method() + slotted.size + int(np.pi))

    for dtype in [np.int32, np.int64] * 3:
        count[1](np.zeros(1, dtype))
    assert len(translations) == 2


def read_twice(get, change):
    @tw.kernel
    def store(out):
        tw.store(out, 0, tw.static_eval(int(get())))

    out, seen = np.zeros(1, np.int32), []
    for step in (lambda: None, lambda: None, change):
        step()
        store[1](out)
        seen.append((out[0], len(store._programs()), store._programs()[0]))
    assert seen[0] == seen[1], "nothing changed, so it must not compile again"
    return seen[0][0], seen[2][0]


@pytest.mark.parametrize(
    "container",
    [
        collections.UserDict({0: 2}),
        collections.UserList([2]),
        collections.ChainMap({}, {0: 2}),
        collections.deque([2]),
        bytearray([2]),
        array.array("d", [2]),
        np.array([2]),
    ],
    ids=lambda container: type(container).__name__,
)
def test_any_container_is_watched(container):
    assert read_twice(lambda: container[0], lambda: container.__setitem__(0, 3)) == (2, 3)


def test_views_of_a_dict_and_the_environment_are_watched(monkeypatch):
    first, second = {"size": 2}, {"size": 2}
    proxy, values = types.MappingProxyType(first), second.values()
    assert read_twice(lambda: proxy["size"], lambda: first.update(size=3)) == (2, 3)
    assert read_twice(lambda: sum(values), lambda: second.update(size=3)) == (2, 3)
    monkeypatch.setenv("SIZE", "2")
    assert read_twice(lambda: os.environ["SIZE"], lambda: monkeypatch.setenv("SIZE", "3")) == (2, 3)


def test_values_that_are_set_lazily_are_watched():
    cache, items, holder = {}, [], types.SimpleNamespace(settings=None)

    def get_settings():
        holder.settings = holder.settings or types.SimpleNamespace(size=2)
        return holder.settings

    def get_item():
        items.extend([2] * (not items))
        return items[0]

    assert read_twice(lambda: cache.setdefault("size", 2), lambda: cache.update(size=3)) == (2, 3)
    assert read_twice(get_item, lambda: items.insert(0, 3)) == (2, 3)
    assert read_twice(lambda: get_settings().size, lambda: setattr(holder.settings, "size", 3)) == (
        2,
        3,
    )


def test_variants_that_count_their_compiles_do_not_make_one_another_stale():
    compiles = collections.Counter()

    @tw.kernel
    def counted(out):
        tw.static_eval(compiles.update(["all"]))

    for dtype in "ifififif":
        counted[1](np.zeros(1, dtype))
    assert compiles["all"] == 2
