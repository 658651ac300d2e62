"""Seeded searches for two requests with one key, and for a value that comes back changed."""

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support.doubles import stored
from support.processes import in_new_process
from tiered_cache import Cache

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.lists(inner, max_size=3).map(tuple)
            | st.dictionaries(leaves, inner, max_size=3)
        ),
        max_leaves=8,
    )


# Few and alike, so that near misses are common.
ALIKE = [None, True, False, 0, 1, 1.0, 0.0, -0.0, 2**64, "", "1", " 1", "a", "tuple", b"", b"a"]
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=8),
    st.binary(max_size=8),
    st.dates(),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)


@seeded
@given(st.lists(nested(st.sampled_from(ALIKE)), min_size=2, max_size=12))
@example([*ALIKE, [], (), {}, [[]], ["a", "1"], ["a1"], {"a": "1"}, [["a", "1"]], {1: 0}, {"1": 0}])
@example([{"a": 0, "1": 0}, {"1": 0, "a": 0}])
def test_different_requests_never_share_an_answer(requests):
    cache = Cache()
    for request in requests:
        assert cache.get_or_compute([request], lambda r=request: repr(r)) == repr(request)


@seeded
@given(nested(scalars))
def test_a_value_comes_back_as_it_was(value):
    cache = Cache()
    cache.get_or_compute("q", lambda: [value])
    assert repr(stored(cache, "q")) == repr([value])


@seeded
@given(st.lists(st.tuples(*[st.sampled_from([None, "a", "b", "a/b", "None"])] * 3), unique=True))
def test_namespace_version_and_tenant_never_run_together(scopes):
    keys = {
        Cache(namespace=namespace or "default", version=version).explain("q", tenant=tenant).key
        for namespace, version, tenant in scopes
    }
    assert len(keys) == len(scopes)


def fill_or_read(path):
    import os

    from tiered_cache import Cache

    cache = Cache(disk=path)

    @cache.memoize
    def ask(word):
        return [word in {"a", "b", "c", "d"}, os.getpid()]

    request = {"stop": {"x", "y", "z", 1}, "nested": [frozenset("abcdef"), {"b": 1, "a": 2}]}
    return [cache.get_or_compute(request, os.getpid, tags=set("abc")), ask("a")]


def test_keys_are_equal_across_hash_seeds(disk):
    first, *rest = (in_new_process(fill_or_read, disk, PYTHONHASHSEED=seed) for seed in "123")
    assert rest == [first] * 2
