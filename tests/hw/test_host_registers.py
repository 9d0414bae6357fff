"""The host registers of a chip with more slices than any bench simulates."""

from dataclasses import replace

from tepin_hw.host.registers import HostRegisters
from tepin_spec.config import PRESETS
from tepin_spec.host import Control, Register, SliceRegister, Status, slice_address
from tepin_spec.machine import Activity, Cause, State

CONFIG = replace(PRESETS["small"], groups=7, slices_per_group=3, spare_tensor_units=1)
OKAY, SLVERR = 0, 2


async def send(ctx, channel, **fields):
    ctx.set(channel.payload, fields)
    ctx.set(channel.valid, 1)
    await ctx.tick().until(channel.ready)
    ctx.set(channel.valid, 0)


async def receive(ctx, channel):
    ctx.set(channel.ready, 1)
    (payload,) = await ctx.tick().sample(channel.payload).until(channel.valid)
    ctx.set(channel.ready, 0)
    return payload


async def write(ctx, host, address, data, strobes=0xF):
    await send(ctx, host.host_w, data=data, strb=strobes)
    await send(ctx, host.host_aw, addr=address)
    return (await receive(ctx, host.host_b)).resp


async def read(ctx, host, address):
    await send(ctx, host.host_ar, addr=address)
    response = await receive(ctx, host.host_r)
    return response.data, response.resp


def test_each_slice_has_its_own_registers(simulate):
    """HOST-1, HOST-7."""
    host = HostRegisters(CONFIG)

    async def bench(ctx):
        fuse = slice_address(17, SliceRegister.FUSE)
        assert await write(ctx, host, fuse, 0b001) == OKAY
        assert await write(ctx, host, fuse, 0b111) == OKAY
        assert await write(ctx, host, fuse, 0b010, strobes=0b1110) == OKAY
        for index in range(CONFIG.slices):
            ctx.set(host.port(f"slice{index}_status").pc, 1000 + index)
        for index in range(CONFIG.slices):
            assert await read(ctx, host, slice_address(index, SliceRegister.PC)) == (1000 + index, OKAY)
            assert ctx.get(host.port(f"slice{index}_control").fuse) == (0b001 if index == 17 else 0b100)
        for missing in (slice_address(CONFIG.slices, SliceRegister.FUSE), fuse + 0x1C, 0x34):
            assert await read(ctx, host, missing) == (0, SLVERR)
            assert await write(ctx, host, missing, 0) == SLVERR

    simulate(host, bench)


def test_the_lowest_of_the_first_slices_to_trap_is_reported(simulate):
    """HOST-4, HOST-6."""
    host = HostRegisters(CONFIG)

    def trap(ctx, index, cause):
        status = host.port(f"slice{index}_status")
        ctx.set(status.state, State.TRAPPED)
        ctx.set(status.cause, cause)
        ctx.set(status.pc, 4 * index)

    async def bench(ctx):
        await write(ctx, host, Register.CONTROL, Control.START)
        ctx.set(host.slice20_status.activity, Activity.MEMORY)
        await ctx.tick().repeat(5)
        ctx.set(host.slice20_status.activity, Activity.IDLE)
        trap(ctx, 20, Cause.BREAKPOINT)
        trap(ctx, 13, Cause.BAD_OPERAND)
        await ctx.tick()
        trap(ctx, 2, Cause.MISALIGNED)
        await write(ctx, host, Register.CONTROL, Control.START)
        expected = {
            Register.STATUS: Status.TRAP,
            Register.TRAP_SLICE: 13,
            Register.TRAP_CAUSE: Cause.BAD_OPERAND,
            Register.TRAP_PC: 52,
            slice_address(20, SliceRegister.MEMORY_CYCLES): 5,
        }
        for address, value in expected.items():
            assert await read(ctx, host, address) == (value, OKAY)
        assert ctx.get(host.slice0_control.stop)

    simulate(host, bench)


def test_the_system_register_and_a_link_fault(simulate):
    """HOST-8, HOST-9."""
    host = HostRegisters(CONFIG)

    async def bench(ctx):
        assert await read(ctx, host, Register.LINK_TIMEOUT) == (2**20, OKAY)
        assert await write(ctx, host, Register.SYSTEM, 0xFF_0303) == OKAY
        assert await write(ctx, host, Register.SYSTEM, 0x0904, strobes=0b0001) == OKAY
        await write(ctx, host, Register.CONTROL, Control.START)
        assert await write(ctx, host, Register.SYSTEM, 0) == OKAY
        ctx.set(host.fault.cause, Cause.LINK_LOST)
        expected = {
            Register.SYSTEM: 0x0303,
            Register.STATUS: Status.TRAP,
            Register.TRAP_CAUSE: Cause.LINK_LOST,
        }
        for address, value in expected.items():
            assert await read(ctx, host, address) == (value, OKAY)
        assert ctx.get(host.slice0_control.stop)

    simulate(host, bench)
