"""The feed's kernels beside a plain reference. Padding's is in feeding/test_sequences.py."""

import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leanfeed._kernels import keyed, pool, scatter, sequences, sorting

keys = st.integers(0, 2**64 - 1)


def mix(key, number):
    z = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def permute(key, value, count):
    bits = max(4, (count - 1).bit_length())
    lows, highs = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    high, low = divmod(value, lows)
    for turn in range(3):
        high = (high + mix(key, low * 8 + turn)) % highs
        low = (low + mix(key, high * 8 + turn + 4)) % lows
    value = high * lows + low
    return value if value < count else permute(key, value, count)


@given(keys, st.integers(1, 2**40))
def test_mix_and_permute(key, count):
    numbers = sorted({0, count // 2, count - 1})
    assert keyed.mix_each(key, np.array(numbers)).tolist() == [mix(key, n) for n in numbers]
    permuted = keyed.permute(key, np.array(numbers), count)
    assert permuted.tolist() == [permute(key, n, count) for n in numbers]


@given(keys, st.integers(1, 9), st.integers(0, 20))
def test_shuffle_lanes(key, chunk, offset):
    starts, sizes, turns = np.array([[[0, 10], [30, 50]], [[10, 11], [10, 10]], [[3, 9], [0, 5]]])
    out = np.empty((2 * chunk, 2), np.int64)
    keyed.shuffle_lanes(out, key, 7, 0, 1, starts, sizes, turns, offset, chunk)
    for lane in range(2):
        runs = (turns[lane, :, None] + offset + np.arange(chunk)) % sizes[lane, :, None]
        rows = (starts[lane, :, None] + runs).ravel().tolist()
        for i in range(len(rows)):
            pick = i + ((mix(mix(key, 7 + lane), i) >> 32) * (len(rows) - i) >> 32)
            rows[i], rows[pick] = rows[pick], rows[i]
        assert out[:, lane].tolist() == rows


@given(st.integers(0, 5000), st.integers(1, 62), st.integers(0, 99))
def test_in_order(count, bits, seed):
    values = np.random.default_rng(seed).integers(0, 2**bits, count)
    ordered, places = sorting.in_order(values)
    assert (places == np.argsort(values, kind="stable")).all() and (ordered == values[places]).all()


@pytest.mark.slow
@given(st.sampled_from([1, 4, 8, 112, 3000]), st.booleans(), st.booleans(), st.integers(0, 99))
def test_scatter(unit, equal, keep, seed):
    random = np.random.default_rng(seed)
    content = random.integers(0, 256, (700, unit), np.uint8)
    firsts = np.sort(random.integers(0, 600, 300))
    counts = np.ones(300, np.int64) if equal else random.integers(0, 60, 300)
    slots, out = random.permutation(300) * 64, np.zeros((300 * 64, unit), np.uint8)
    expected = out.copy()
    for first, count, slot in zip(firsts, counts, slots, strict=True):
        expected[slot : slot + count] = content[first : first + count]
    blocks = (out.ctypes.data + np.arange(150) * 128 * unit).astype(np.uintp)
    kept = (np.empty(5 + content.size, np.uint8), np.zeros(99, np.uint8)) if keep else ()
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"start" + content.tobytes())
        rest = (1 if equal else counts, slots, blocks, 7, seed * 40, *kept)
        scatter.scatter(file.fileno(), 5, unit, firsts, *rest)
        assert (out == expected).all()
        with pytest.raises(EOFError):
            scatter.scatter(file.fileno(), 5, unit, firsts + 700, *rest)


def test_a_block_is_lent_again_only_when_nothing_refers_to_it():
    blocks = pool.Pool(np.dtype("f4"), (3,), 100_000, 2)
    (lease,), (address,) = blocks.lend(1)
    view = lease.array(5)[1:, 2]
    view[:] = 7
    del lease
    assert address not in blocks.lend(3)[1]
    blocks.close()
    assert (view == 7).all()
    del view
    assert address in blocks.lend(4)[1]


@given(st.lists(st.integers(0, 30), max_size=200), st.integers(30, 100))
def test_cutting_and_filling_in_order_are_greedy(lengths, cells):
    def greedy(size):
        groups = []
        for length in lengths:
            if not groups or size([*groups[-1], length]) > cells:
                groups.append([])
            groups[-1].append(length)
        return list(map(len, groups))

    array = np.array(lengths, np.int64)
    assert sequences.cut_by_cells(array, cells).tolist() == greedy(lambda g: len(g) * max(*g, 1))
    assert sequences.fill_rows(array[:, None].copy(), cells, 1)[1].tolist() == greedy(sum)
    order, sizes = sequences.fill_rows(array[:, None].copy(), cells, 16)
    assert sorted(order) == list(range(len(lengths)))
    assert all(row.sum() <= cells for row in np.split(array[order], np.cumsum(sizes)))
