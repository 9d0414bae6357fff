"""Each planted fault shows at its own operation, and at no earlier one."""

from dataclasses import replace
from functools import cache

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_ocp_e4m3 as E4M3

from tepin_compiler import compile_model
from tepin_fsim import Simulator
from tepin_verif.diverge.against_golden import Reference, diverge_from_golden
from tepin_verif.diverge.pieces import PieceTable
from tepin_verif.golden import save_random_model

PROMPT = list(range(3, 15))
LAYER = "model.layers.1"


class Saboteur(Simulator):
    """Calls `each` after every tile instruction of one operation, and `end` once it has ended on a slice."""

    def __init__(self, program, op, *, each=None, end=None, between=None, from_step=0):
        super().__init__(program.config)
        program.load_into(self)
        self.program, self.op, self.table = program, op, PieceTable(program)
        self.each, self.end, self.between, self.from_step = each, end, between, from_step
        self.step, self.inside = -1, {}

    def memory(self, slice_index, address, dtype, count):
        return self._bytes(slice_index, address, count * np.dtype(dtype).itemsize).view(dtype)

    def pieces(self, slice_index, names):
        return self.table.by_slice(names[0], 1).get(slice_index, [])

    def observe(self, observer, **options):
        def sabotage(event):
            operation = self.program.operation_at(event.slice, event.pc)
            layer = self.memory(event.slice, self.program.model.layer_address, "<u4", 1)[0]
            ours = operation and operation.name_in(layer) == self.op and self.step >= self.from_step
            if ours:
                self.inside[event.slice] = operation
            elif operation:
                self.leave(event.slice)
            observer(event)
            if ours and self.each:
                self.each(self, event)

        super().observe(observer and sabotage, **options)

    def leave(self, slice_index):
        if (operation := self.inside.pop(slice_index, None)) and self.end:
            self.end(self, slice_index, operation)

    def run(self, entry, argument=0):
        self.step += 1
        if self.between and self.step == self.from_step:
            self.between(self)
        result = super().run(entry, argument)
        for slice_index in list(self.inside):
            self.leave(slice_index)
        return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("qwen3"), family="qwen3", attention_bias=True)


@pytest.fixture(scope="module")
def reference(folder):
    return Reference(folder, "mxfp8")


@pytest.fixture(scope="module")
def compiled(folder):
    return cache(lambda chip="tiny": compile_model(folder, chip, "mxfp8", max_context=64))


@pytest.fixture
def sabotaged(compiled, reference):
    def run(op, chip="tiny", **fault):
        with Saboteur(compiled(chip), op, **fault) as simulator:
            return diverge_from_golden(compiled(chip), reference, PROMPT, 2, simulator=simulator)

    return run


def nudge(codes, *, row=0, column=5, slices=(0, 1)):
    """Adds to the code of one element of the operation's first output."""

    def end(chip, slice_index, operation):
        for piece in chip.pieces(slice_index, operation.outputs)[:1] if slice_index in slices else ():
            address = piece.address_of(row, min(column, piece.info.shape[-1] - 1))
            chip.memory(slice_index, address, f"<u{piece.bits // 8}", 1)[0] += codes

    return end


def failed(result):
    return [each.op for each in result.operations if not each.passed]


@pytest.mark.parametrize(
    ("op", "codes", "cause"),
    [
        ("model.embed_tokens", 1, "mismatch"),
        ("model.rotary_emb", 64, "bound"),
        (f"{LAYER}.input_layernorm", 32, "bound"),
        (f"{LAYER}.input_layernorm:quantize", 1, "mismatch"),
        (f"{LAYER}.self_attn.q_proj", 1 << 10, "bound"),
        (f"{LAYER}.self_attn.k_norm", 32, "bound"),
        (f"{LAYER}.self_attn:rope", 1, "bound"),
        (f"{LAYER}.self_attn:kv_cache", 1, "mismatch"),
        (f"{LAYER}.self_attn:attention", 1 << 17, "bound"),
        (f"{LAYER}.self_attn:residual", 1, "mismatch"),
        (f"{LAYER}.mlp.act_fn", 32, "bound"),
        (f"{LAYER}.mlp.down_proj", 1 << 10, "bound"),
        ("model:select_outputs", 1, "mismatch"),
        ("model.norm:quantize", 1, "mismatch"),
        ("lm_head", 1 << 12, "bound"),
        ("lm_head:argmax", 1, "mismatch"),
    ],
)
def test_each_kind_of_operation_fails_on_one_slightly_wrong_element(sabotaged, op, codes, cause):
    result = sabotaged(op, end=nudge(codes))
    first = result.first_divergence
    assert (first.op, first.cause, first.step) == (op, cause, 0)
    assert first.layer == (1 if op.startswith(LAYER) else None)
    assert first.token == (0 if first.layer or op in ("model.embed_tokens", "model.rotary_emb") else 11)


def test_a_finding_names_the_step_token_slice_element_and_instruction(sabotaged, compiled):
    op = f"{LAYER}.mlp.up_proj"
    first = sabotaged(op, end=nudge(1 << 20, slices=[1]), from_step=1).first_divergence
    assert (first.op, first.step, first.token, first.slice) == (op, 1, len(PROMPT), 1)
    (piece,) = PieceTable(compiled()).by_slice("model.layers.{layer}.mlp.up_proj", 1)[1]
    (element,) = first.elements
    assert element.index == (len(PROMPT), piece.columns.start + 5)
    assert element.address == piece.info.address + 4 * 5
    assert abs(element.actual - element.expected) > element.bound > 0
    code = compiled().locate(1, first.pc)
    assert compiled().operations[code.operation].name_in(1) == op
    assert (first.kernel, first.file, first.line) == (code.kernel, code.file, code.line)
    assert first.instruction.startswith("mm")


@pytest.mark.parametrize("rounding", [gfloat.RoundMode.TowardZero, gfloat.RoundMode.TiesToAway])
def test_a_quantiser_that_rounds_otherwise(sabotaged, rounding):
    def requantise(chip, event):
        if not event.name.startswith("vquant"):
            return
        source, out = (event.slots[slot] for slot in sorted(event.slots, reverse=True))
        for row in range(event.m):
            x = chip.memory(event.slice, source.address + row * source.stride, "<f4", event.n)
            places = out.scale_address + row + np.arange(event.n) // 32 * out.scale_stride
            scales = np.array([chip.memory(event.slice, at, "u1", 1)[0] for at in places.tolist()])
            rounded = gfloat.round_ndarray(E4M3, x / 2.0 ** (scales - 127.0), rounding, sat=True)
            codes = gfloat.encode_ndarray(E4M3, rounded)
            chip.memory(event.slice, out.address + row * out.stride, "u1", event.n)[:] = codes

    # At position 0, attention gives BF16 values, among which ties are common.
    op = f"{LAYER}.self_attn:quantize"
    assert failed(sabotaged(op, each=requantise)) == [op]


def test_rope_off_by_one(sabotaged):
    def shift(chip):
        for piece in chip.table.every("model.rotary_emb:table", None):
            table = chip.memory(piece.slice, piece.info.address, "<f4", np.prod(piece.info.shape))
            table[:] = np.roll(table, -piece.width)

    assert failed(sabotaged(None, between=shift)) == ["model.rotary_emb"]


def test_a_window_off_by_one(tmp_path):
    wide, narrow = (
        save_random_model(
            tmp_path / str(size),
            family="qwen2",
            use_sliding_window=True,
            sliding_window=size,
            max_window_layers=1,
        )
        for size in (8, 7)
    )
    result = diverge_from_golden(compile_model(wide, "tiny", max_context=64), narrow, PROMPT)
    assert failed(result) == [f"{LAYER}.self_attn:attention"]
    assert result.first_divergence.token == 7


def test_a_wrong_kv_head(sabotaged):
    swapped = []

    def swap(chip):
        pieces = chip.table.every(f"{LAYER}.self_attn:values", 1)
        a, b = (chip.memory(0, each.info.address, "<u2", np.prod(each.info.shape)) for each in pieces)
        a[:], b[:] = b.copy(), a.copy()

    def each(chip, event):
        if not swapped:
            swap(chip)
            swapped.append(True)

    def end(chip, *_):
        swap(chip)
        swapped.clear()

    op = f"{LAYER}.self_attn:attention"
    result = sabotaged(op, "slice", each=each, end=end)
    assert failed(result) == [op]


def test_a_slice_dropped_from_an_all_reduce(sabotaged):
    def drop(chip, event):
        for region in event.writes if event.slice == 1 and event.name.startswith("mm") else ():
            for row in range(region.rows):
                chip.memory(1, region.address + row * region.stride, "u1", region.bytes)[:] = 0

    op = f"{LAYER}.mlp.down_proj"
    assert failed(sabotaged(op, each=drop)) == [op]


@pytest.mark.parametrize(("chip", "odd"), [("tiny", 1), ("small", 0), ("small", 3)])
def test_one_slice_whose_copy_differs_in_its_last_bit(sabotaged, chip, odd):
    op = f"{LAYER}.self_attn.o_proj"
    first = sabotaged(op, chip, end=nudge(1, row=4, slices=[odd])).first_divergence
    assert (first.op, first.cause, first.slice, first.token) == (op, "replica", odd, 4)


def test_a_cache_that_changes_between_steps(sabotaged):
    def decay(chip):
        (piece,) = chip.table.by_slice(f"{LAYER}.self_attn:keys", 1)[1]
        chip.memory(1, piece.address_of(6, 2), "<u2", 1)[0] ^= 1

    first = sabotaged(None, between=decay, from_step=1).first_divergence
    assert (first.op, first.cause) == (f"{LAYER}.self_attn:attention", "input")
    assert (first.step, first.token, first.slice, first.tensor) == (1, 6, 1, f"{LAYER}.self_attn:keys")


def test_an_operation_that_overwrites_a_live_tensor(compiled, reference):
    """The table says that the stream's first columns also lie where a later operation writes."""
    program = compiled()
    victim = next(each for each in program.tensors if each.name == "model:stream")
    place = next(each for each in program.tensors if each.name.endswith("self_attn.o_proj"))
    alias = replace(victim, name="alias", address=place.address, shape=(victim.shape[0], 4))
    operations = [
        replace(each, outputs=(*each.outputs, "alias"))
        if each.kind == "embedding"
        else replace(each, inputs=(*each.inputs, "alias"))
        if each.name.endswith("self_attn:residual")
        else each
        for each in program.operations
    ]
    faulty = replace(program, tensors=(*program.tensors, alias), operations=tuple(operations))
    first = diverge_from_golden(faulty, reference, PROMPT).first_divergence
    assert (first.op, first.cause, first.tensor) == ("model.layers.0.self_attn.o_proj", "input", "alias")
    assert "overwrote" in first.message


def test_an_operation_that_the_compiler_left_out(tmp_path):
    llama = save_random_model(tmp_path / "llama")
    qwen3 = save_random_model(tmp_path / "qwen3", family="qwen3")
    reference = Reference(llama, "mxfp8")
    donor = Reference(qwen3, "mxfp8")
    for model, other in ((reference.twin, donor.twin), (reference.golden, donor.golden)):
        other.load_state_dict(model.state_dict(), strict=False)
    first = diverge_from_golden(compile_model(llama, "tiny", max_context=64), donor, PROMPT).first_divergence
    assert (first.op, first.cause) == ("model.layers.0.self_attn.q_norm", "missing")


def test_a_nan_in_a_later_step_is_not_blamed_on_an_earlier_one(sabotaged):
    def poison(chip, slice_index, operation):
        for piece in chip.pieces(slice_index, operation.outputs):
            chip.memory(slice_index, piece.info.address, "<f4", 1)[0] = np.nan

    op = f"{LAYER}.self_attn.v_proj"
    result = sabotaged(op, end=poison, from_step=1)
    assert (result.first_divergence.step, failed(result)) == (1, [op])
    assert result.first_divergence.elements[0].actual == "nan"


def test_logits_that_the_host_reads_from_the_wrong_place(compiled, reference):
    program = compiled()
    shards = tuple(replace(shard, address=shard.address + 4) for shard in program.model.logits)
    faulty = replace(program, model=replace(program.model, logits=shards))
    assert failed(diverge_from_golden(faulty, reference, PROMPT)) == ["lm_head"]
