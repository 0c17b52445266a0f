from hypothesis import strategies as st


def damaged(data, value):
    """The value with one of its parts replaced."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 6)):
        copy = value.copy()
        key = data.draw(st.sampled_from(list(value if type(value) is dict else range(len(value)))))
        copy[key] = damaged(data, value[key])
        return copy
    return data.draw(st.sampled_from([None, -1, 0.5, "", "a", [], [[]], [None], {}, {"a": 1}]))
