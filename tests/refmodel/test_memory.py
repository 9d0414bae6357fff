"""The flat memory against one bytearray."""

from tepin_refmodel.memory import PAGE_BYTES, Memory


def test_runs_that_cross_pages(rng):
    """MEM-1."""
    memory, expected = Memory(), bytearray(8 * PAGE_BYTES)
    for _ in range(20):
        address, size = rng.integers(0, 3 * PAGE_BYTES, 2).tolist()
        assert memory.read(address, size) == expected[address : address + size]
        expected[address : address + size] = data = rng.bytes(size)
        memory.write(address, data)
    assert memory.read(0, len(expected)) == expected
