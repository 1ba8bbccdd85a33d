import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hsiscale.formats.interleave import by_pixel


@given(
    st.tuples(*[st.integers(1, 19)] * 3),
    st.permutations(range(3)),
    st.sampled_from(["u1", "i1", "i2", "f2", "u4", "f4", "i8", "f8"]),
    st.sampled_from([1, 2, -1]),
)
def test_every_bit_is_kept_in_any_layout(shape, order, dtype, step):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    stored = np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)
    values = stored.transpose(order)[:, ::step]
    moved = by_pixel(values)
    assert (moved.shape, moved.dtype, moved.tobytes()) == (values.shape, dtype, values.tobytes())
    assert 1 in moved.shape or moved.strides[2] == moved.itemsize
