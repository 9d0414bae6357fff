"""A small assembler and a bench that runs one tile instruction."""

from dataclasses import replace

import numpy as np
import pytest

from tepin_fsim import Simulator
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Format, Slot, encode

ONE_SLICE = ChipConfig(groups=1, slices_per_group=1, hbm_mib=256, e5m2=True)


class Code:
    """Each method appends instructions and returns the program. `last_pc` is that of the last one."""

    def __init__(self):
        self.words = []

    @property
    def last_pc(self):
        return 4 * len(self.words) - 4

    def word(self, word):
        self.words.append(word)
        return self

    def op(self, name, **operands):
        return self.word(encode(name, **operands))

    def li(self, rd, value):
        low = (value + 0x800) % 0x1000 - 0x800
        return self.op("lui", rd=rd, imm=(value - low >> 12) % (1 << 20)).op("addi", rd=rd, rs1=rd, imm=low)

    def slot(self, name, address, stride, element="f32", *, broadcast=False, stream=False, scales=None):
        slot = Slot[name.upper()]
        self.li(5, address).li(6, stride)
        flags = {"format": Format[element.upper()], "broadcast": broadcast, "stream": stream}
        self.op("tset", slot=slot, rs1=5, rs2=6, **flags)
        if scales:
            self.li(5, scales[0]).li(6, scales[1]).op("tscale", slot=slot, rs1=5, rs2=6)
        return self

    def tile(self, name, m, n, k=None, **operands):
        if k is not None:
            self.li(5, k).op("tsetk", rs1=5)
        return self.li(5, m).li(6, n).op(name, rs1=5, rs2=6, **operands)

    def remote(self, name, peer, source=(0, 0), target=(0, 0), m=0, n=0, flag=None):
        """`source` and `target` are an address and a stride, and `flag` an address and a value."""
        self.slot("a", *source).slot("d", *target)
        return (self.slot("c", *flag) if flag else self).tile(name, m, n, peer)

    def flag(self, peer, address, value):
        return self.remote("put.flag", peer, flag=(address, value))

    def wait(self, address, value):
        return self.li(5, address).li(6, value).op("wait", rs1=5, rs2=6)

    def store(self, address, value=0, name="sw"):
        return self.li(5, address).li(6, value).op(name, rs1=5, rs2=6)

    def load(self, address, name="lw"):
        """Into `x7`."""
        return self.li(5, address).op(name, rd=7, rs1=5)

    def idle(self):
        """Loops for longer than a turn, so that the other slices get ahead."""
        return self.li(5, 1_100_000).op("addi", rd=5, rs1=5, imm=-1).op("bne", rs1=5, imm=-4)


class Bench:
    """A simulator, with matrices placed in it at strides that leave gaps of a known byte."""

    GAP = 0xA5

    def __init__(self, mode="rtl", *, chips=1, max_instructions=10**6, threads=None, **config):
        self.config = replace(ONE_SLICE, **config)
        self.chip = Simulator(
            self.config, mode, chips=chips, max_instructions=max_instructions, threads=threads
        )
        self._free = 0x10000

    def run(self, *programs, entry=0, argument=0):
        """Runs one program on every slice, or one each, with an `ecall` after it. Gives the traps."""
        for index in range(self.chip.chips * self.config.slices):
            words = [*programs[index % len(programs)].words, encode("ecall")]
            self.chip.write(index, 0, np.array(words, np.uint32).tobytes())
        return self.chip.run(entry, argument).traps

    def put(self, matrix, index=0):
        """Gives the address and stride. A matrix of bytes is left unaligned."""
        rows, size = len(matrix), matrix.shape[1] * matrix.itemsize
        padded = np.full((rows, size + 3 * matrix.itemsize), self.GAP, np.uint8)
        padded[:, :size] = np.frombuffer(matrix.tobytes(), np.uint8).reshape(rows, size)
        address = self._free + matrix.itemsize
        self._free += padded.size // 64 * 64 + 128
        self.chip.write(index, address, padded.tobytes())
        return address, padded.shape[1]

    def get(self, place, like, index=0):
        """Reads back what `put` placed, and checks that its gaps are untouched."""
        (address, stride), size = place, like.shape[1] * like.itemsize
        padded = np.frombuffer(self.chip.read(index, address, len(like) * stride), np.uint8).reshape(
            -1, stride
        )
        assert (padded[:, size:] == self.GAP).all()
        return padded[:, :size].copy().view(like.dtype)

    def _float_slot(self, code, name, value, columns):
        """An int is an immediate, uint16 is BF16, and a single column is broadcast."""
        if isinstance(value, int):
            return code.slot(name, value, 1, "imm", broadcast=value % 2)
        element = "bf16" if value.dtype == np.uint16 else "f32"
        return code.slot(name, *self.put(value), element, broadcast=value.shape[1] != columns)

    def vector(self, name, *sources, shape=None, bf16=False):
        """Gives D's bits."""
        self._free = 0x10000
        code, (m, n) = Code(), shape or sources[0].shape
        for slot, source in zip("abc", sources, strict=False):
            self._float_slot(code, slot, source, n)
        reduces = name in ("vredsum", "vredmax", "vargmax")
        d = np.ones((m, 1 if reduces else n), np.uint16 if bf16 else np.uint32)
        place = self.put(d)
        assert not self.run(code.slot("d", *place, "bf16" if bf16 else "f32").tile(name, m, n))
        return self.get(place, d)

    def quantise(self, values, element, rule):
        """Gives the scale bytes [row, block] and a code for each element."""
        self._free = 0x10000
        m, n = values.shape
        data = np.full((m, (n + 1) // 2 if element == "e2m1" else n), 0xFF, np.uint8)
        scales = np.ones((-(-n // 32), m), np.uint8)
        data_place, scale_place = self.put(data), self.put(scales)
        code = self._float_slot(Code(), "a", values, n).slot("d", *data_place, element, scales=scale_place)
        assert not self.run(code.tile(f"vquant.{rule}", m, n))
        codes = self.get(data_place, data)
        if element == "e2m1":
            codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(m, -1)
            assert not codes[:, n:].any()  # VU-6
        return self.get(scale_place, scales).T, codes[:, :n]

    def matmul(self, name, a, b, d):
        """An operand is BF16 bits, or (format, codes, scales [row, block]). Gives D's bits."""
        self._free = 0x10000
        code = Code()
        for slot, operand in (("a", a), ("b", b)):
            if isinstance(operand, np.ndarray):
                code.slot(slot, *self.put(operand), "bf16")
                continue
            element, codes, scales = operand
            if element == "e2m1":
                codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)), constant_values=15)
                codes = codes[:, 0::2] | codes[:, 1::2] << 4
            after_the_last = np.full((1, len(scales)), 255, np.uint8)  # TU-3: such a scale does not exist
            code.slot(slot, *self.put(codes), element, scales=self.put(np.vstack([scales.T, after_the_last])))
        place = self.put(d)
        k = (a if isinstance(a, np.ndarray) else a[1]).shape[1]
        assert not self.run(code.slot("d", *place).tile(name, *d.shape, k))
        return self.get(place, d).view(np.uint32)


@pytest.fixture
def code():
    return Code


@pytest.fixture
def make_bench():
    return Bench


@pytest.fixture
def rtl():
    return Bench("rtl")


@pytest.fixture(params=["rtl", "torch"])
def mode(request):
    return request.param


@pytest.fixture
def bench(mode):
    """A bench in each mode."""
    return Bench(mode)


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
