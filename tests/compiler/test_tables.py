"""A tool that has only a program's tables finds each operation's tensors on `fsim` (PROG-8 to PROG-10)."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import gfloat
import numpy as np
import pytest
import torch
from gfloat import formats
from transformers import AutoModelForCausalLM

import tepin_compiler
from tepin_compiler import compile_model, listing
from tepin_compiler.quantize import from_bf16
from tepin_spec.config import PRESETS
from tepin_spec.program import Row

BITS = {"fp32": 32, "u32": 32, "bf16": 16, "e4m3": 8, "e2m1": 4}
MX = {"e4m3": formats.format_info_ocp_e4m3, "e2m1": formats.format_info_ocp_e2m1}
QWEN3 = {"family": "qwen3", "head_dim": 24, "num_attention_heads": 6, "num_key_value_heads": 3}
TOKENS = list(range(3, 43))


def gather(machine, slice_index, address, bits, indices, strides):
    offsets = sum(index * stride for index, stride in zip(indices, strides, strict=True))
    raw = machine.read(slice_index, address, (int(offsets.max()) + 2) * bits // 8)
    if bits == 4:
        return np.frombuffer(raw, np.uint8)[offsets // 2] >> 4 * (offsets % 2) & 15
    return np.frombuffer(raw, f"<u{bits // 8}")[offsets]


def read_piece(machine, piece):
    indices = np.indices(piece.shape, sparse=True)
    codes = gather(machine, piece.slice, piece.address, BITS[piece.format], indices, piece.strides)
    if piece.format in MX:
        blocks = (*indices[:-1], indices[-1] // 32)
        scales = gather(machine, piece.slice, piece.scale_address, 8, blocks, piece.scale_strides)
        return gfloat.decode_ndarray(MX[piece.format], codes.astype(np.int64)) * 2.0 ** (scales - 127.0)
    return {"fp32": lambda: codes.view("<f4"), "bf16": lambda: from_bf16(codes), "u32": lambda: codes}[
        piece.format
    ]()


class Watcher:
    """Assembles every operation's logical inputs and outputs in one step."""

    def __init__(self, program, machine):
        self.program, self.machine = program, machine
        self.pieces = defaultdict(list)
        for piece in program.tensors:
            self.pieces[piece.slice, piece.name].append(piece)
        self.running = {}
        self.inputs, self.outputs = defaultdict(dict), defaultdict(dict)
        machine.observe(self.on_instruction)

    def collect(self, slice_index, names, layer, into):
        for template in names:
            name = template.format(layer=layer)
            for piece in self.pieces[slice_index, name] or self.pieces[slice_index, template]:
                whole = into.setdefault(name, np.full(piece.logical_shape, np.nan))
                box = tuple(slice(at, at + size) for at, size in zip(piece.origin, piece.shape, strict=True))
                whole[box] = read_piece(self.machine, piece)

    def finish(self, slice_index):
        if slice_index in self.running:
            operation, layer = self.running[slice_index]
            self.collect(slice_index, operation.outputs, layer, self.outputs[operation.name_in(layer)])

    def on_instruction(self, event):
        operation = self.program.operation_at(event.slice, event.pc)
        if self.running.get(event.slice, (None,))[0] is not operation:
            self.finish(event.slice)
            layer = int.from_bytes(
                self.machine.read(event.slice, self.program.model.layer_address, 4), "little"
            )
            self.running[event.slice] = operation, layer
            self.collect(event.slice, operation.inputs, layer, self.inputs[operation.name_in(layer)])


def watch(host, folder, chip, precision):
    driver = host(compile_model(folder, chip, precision, max_context=len(TOKENS)))
    watcher = Watcher(driver.program, driver.machine)
    driver.step([Row(0, position, token, True) for position, token in enumerate(TOKENS)])
    for index in range(chip.slices):
        watcher.finish(index)
    return watcher


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


CHIPS = [PRESETS["tiny"], PRESETS["small"], replace(PRESETS["small"], groups=1, slices_per_group=7)]


@pytest.mark.parametrize("chip", CHIPS)
def test_operations_have_the_names_and_outputs_of_hugging_faces_modules(host, random_model, chip):
    folder = random_model(**QWEN3)
    model, expected = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), {}
    for name, module in model.named_modules():
        if name.endswith(("_proj", "norm", "lm_head")):
            module.register_forward_hook(
                lambda _, __, out, name=name: expected.update({name: out[0].flatten(1)})
            )
    with torch.no_grad():
        cache = model(torch.tensor([TOKENS]), use_cache=True).cache
    watcher = watch(host, folder, chip, "bf16")
    assert len(expected) == 2 * 11 + 2
    for name, values in expected.items():
        assert distance(watcher.outputs[name][name], values.numpy()) < 0.03, name
    keys = watcher.outputs["model.layers.1.self_attn:kv_cache"]["model.layers.1.self_attn:keys"]
    keys = keys.reshape(-1, keys.shape[-1])[: len(TOKENS)]
    assert distance(keys, cache.layers[1].keys[0].transpose(0, 1).flatten(1).numpy()) < 0.03
    best = watcher.outputs["lm_head:argmax"]["lm_head:argmax"]
    assert (best[:, 0] == watcher.outputs["lm_head"]["lm_head"].argmax(axis=1)).all()


@pytest.mark.parametrize("chip", CHIPS)
def test_each_operation_can_be_replayed_alone(host, random_model, chip):
    watcher = watch(host, random_model(**QWEN3), chip, "mxfp4-ffn")
    latest, replayed = {}, 0
    each_layer = [operation for operation in watcher.program.operations if "{layer}" in operation.name]
    for layer, operation in ((layer, operation) for layer in range(2) for operation in each_layer):
        name = operation.name_in(layer)
        inputs = [watcher.inputs[name][tensor.format(layer=layer)] for tensor in operation.inputs]
        for tensor, values in watcher.inputs[name].items():
            used = ~np.isnan(values)
            assert tensor not in latest or (values[used] == latest[tensor][used]).all(), name
        latest |= watcher.outputs[name]
        if operation.kind == "linear":
            assert distance(watcher.outputs[name][name], inputs[0] @ inputs[1].T) < 1e-6, name
            replayed += 1
        elif operation.kind == "quantize.ceil":
            assert 0 < distance(watcher.outputs[name][name], inputs[0]) < 2**-4, name
            replayed += 1
    assert replayed == 2 * (7 + 4)


def test_code_ranges_cover_the_code_and_name_real_lines(random_model):
    program = compile_model(random_model(), "small", weights=False)
    ranges, code = program.code_ranges[0], program.slices[0].segments[-1]
    assert [part.start for part in ranges] + [code.end] == [code.address] + [part.end for part in ranges]
    root = Path(tepin_compiler.__file__).parents[1]
    assert not any(Path(part.file).is_absolute() for part in ranges)
    lines = list(listing(program))
    for instruction, call in [
        ("vexp2", "tl.exp2("),
        ("mm.nt", "tl.matmul("),
        ("allgather", "system.all_gather("),
    ]:
        place = program.locate(0, int(next(line for line in lines if instruction in line)[:10], 16))
        assert call in (root / place.file).read_text().splitlines()[place.line - 1]
