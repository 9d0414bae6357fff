import numpy as np
import pytest

from tepin_spec.isa import encode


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
