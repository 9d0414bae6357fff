import numpy as np
import pytest

from tepin_refmodel.memory import BusError, Memory
from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import encode


class FailingMemory(Memory):
    """Holds `content` from address 0, and fails each access to the lines at the addresses `bad_lines`."""

    def __init__(self, content, bad_lines):
        super().__init__()
        super().write(0, content)
        self.bad_lines = bad_lines

    def read(self, address, size):
        self._check(address, size)
        return super().read(address, size)

    def write(self, address, data):
        self._check(address, len(data))
        super().write(address, data)

    def _check(self, address, size):
        if any(address < line + LINE_BYTES and line < address + size for line in self.bad_lines):
            raise BusError


@pytest.fixture
def failing_memory():
    return FailingMemory


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def assemble():
    """Turns steps into code. A step is a word, (name, operands), or {register: value} to load constants."""

    def words(step):
        if isinstance(step, int):
            return [step]
        if isinstance(step, tuple):
            return [encode(step[0], **step[1])]
        loads = []
        for register, value in step.items():
            upper, lower = divmod(value + 0x800, 0x1000)
            loads.append(encode("lui", rd=register, imm=upper % 2**20))
            loads.append(encode("addi", rd=register, rs1=register, imm=lower - 0x800))
        return loads

    return lambda *steps: np.array([word for step in steps for word in words(step)], "<u4").tobytes()
