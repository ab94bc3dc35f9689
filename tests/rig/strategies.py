"""Hypothesis strategies for what models and tools write."""

from hypothesis import strategies as st

# Whatever means something to JSON, Python, XML or Markdown, and characters of each UTF-8 length.
AWKWARD = [*"a \n\"'\\{}[,:&好😀7#`", "Köln", "<b>", "true", "//"]
TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _objects(members):
    return st.lists(members, min_size=1, max_size=3).map(lambda found: {f"key_{n}": one for n, one in enumerate(found)})


def _nested(inner):
    return st.one_of(_scalars, st.lists(inner, max_size=3), _objects(inner))


# Python writes other characters as \x.. or \U........, which the repairer refuses to read: test_edges has those.
_characters = st.characters(codec="utf-8").filter(lambda one: not repr(one).startswith(("'\\x", "'\\U")))
texts = st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join) | st.text(_characters, max_size=6)
_scalars = st.one_of(
    texts, st.integers(-(10**22), 10**22), st.floats(allow_nan=False, allow_infinity=False), st.booleans()
)
values = _nested(_nested(_scalars))
arguments = _objects(values)
piece_sizes = st.lists(st.sampled_from([5000, 30, 5, 2, 1]), min_size=1, max_size=12)


def schema_for(found):
    if not isinstance(found, dict):
        return {"type": TYPES[type(found)]}
    return {
        "type": "object",
        "properties": {key: schema_for(one) for key, one in found.items()},
        "required": list(found),
    }
