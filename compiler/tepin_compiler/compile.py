"""From a checkpoint to a program."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig, load_config
from tepin_spec.errors import InputError
from tepin_spec.program import ModelInterface, Program, Segment, SliceImage, check_chips

from .checkpoint import Settings, Source, Tensors, read_settings
from .families import build_model
from .graph import Model
from .lowering import SliceProgram, Target, lower
from .lowering.substitution import match_kernels
from .placement import Placement
from .precision import operands_by_role
from .schedule import Schedule
from .stages import dump_model
from .weights import WeightPiece

MAX_ROWS = 128
MAX_CONTEXT = 32768
MAX_SEQUENCES = 1024
MAX_SLICES = 2048  # each slice's code is generated apart, in about a quarter of a second
DEFAULT_CONTEXT = 2048
_BYTES_PER_REPORT = 64 << 20

Progress = Callable[[str], None]


@dataclass(frozen=True)
class ModelFacts:
    """What a checkpoint says of itself without its weights. `context` is the one it was trained for."""

    vocab_size: int
    context: int
    end_tokens: tuple[int, ...]
    tokenizer_files: dict[str, memoryview] = field(repr=False)


def inspect_model(model: str | Path) -> ModelFacts:
    """Quick: it refuses settings that `compile_model` would, and fetches no weights."""
    source = Source(model)
    settings, end_tokens = read_settings(source)
    graph = build_model(settings)
    return ModelFacts(graph.logits.width, graph.context, end_tokens, source.tokenizer_files())


def model_graph(model: str | Path) -> Model:
    """From `config.json` alone."""
    return build_model(read_settings(Source(model))[0])


def local_folder(model: str | Path) -> Path:
    """A folder that holds a checkpoint's settings, weights and tokenizer, checked and if need be fetched."""
    source = Source(model)
    settings, _ = read_settings(source)
    build_model(settings)
    _open_weights(source, settings)
    source.tokenizer_files()
    return source.folder()


def _open_weights(source: Source, settings: Settings) -> tuple[Tensors, Model]:
    tensors = Tensors(source)
    graph = build_model(settings, tensors)
    tensors.check(graph.parameters())
    return tensors, graph


def _check_count(name: str, value: int, high: int) -> None:
    if type(value) is not int or not 1 <= value <= high:
        raise InputError(f"{name} must be a whole number from 1 to {high:,}, not {value!r}")


def check_slices(config: ChipConfig, chips: int) -> None:
    if (count := chips * config.slices) > MAX_SLICES:
        raise InputError(
            f"{chips} chips have {count:,} slices, and a model is compiled for at most {MAX_SLICES:,}. "
            f"Use --chips {MAX_SLICES // config.slices} or fewer. `tepin estimate` has no such limit."
        )


def _lower_within_hbm(target: Target, index: int, name: str) -> SliceProgram:
    program = lower(target, index)
    if (end := program.memory.end) > target.config.hbm_bytes:
        weights = sum(piece.size for piece in program.memory.weights)
        raise InputError(
            f"{name} is too big for this chip: slice {index} needs {end / 2**20:,.1f} MiB of HBM "
            f"({weights / 2**20:,.1f} MiB of it for weights) and has {target.config.hbm_mib:,}. "
            "Use more slices or chips, a larger hbm_mib, a smaller precision or a shorter context."
        )
    return program


def _render_weights(
    slices: Sequence[SliceProgram], tensors: Tensors, progress: Progress
) -> dict[WeightPiece, memoryview]:
    pieces = dict.fromkeys(piece for program in slices for piece in program.memory.weights)
    done, told, total, rendered = 0, 0, sum(piece.size for piece in pieces), {}
    for piece in pieces:
        data = np.zeros((piece.layers, piece.layer_bytes), np.uint8)
        for layer in range(piece.layers):
            piece.render_layer(tensors, layer, data[layer])
            done += piece.layer_bytes
            if done == total or done - told >= max(total // 10, _BYTES_PER_REPORT):
                told = done
                progress(f"converting weights: {done / total:.0%}")
        rendered[piece] = data.reshape(-1).data.toreadonly()
    return rendered


def _images(
    slices: Sequence[SliceProgram], weights: dict[WeightPiece, memoryview], base: int
) -> tuple[SliceImage, ...]:
    constants: dict[Hashable, memoryview] = {}
    images = []
    for program in slices:
        memory = program.memory
        segments = [
            Segment("code", base, memoryview(program.entry_code)),
            Segment("code", program.code.address, memoryview(program.code.data)),
        ]
        for key, constant in memory.constants.items():
            if key not in constants:
                constants[key] = memoryview(constant.render().tobytes())
            segments.append(Segment("constants", constant.address, constants[key]))
        segments += [
            Segment("weights", at, weights[piece]) for piece, at in memory.weights.items() if weights
        ]
        images.append(SliceImage(tuple(sorted(segments, key=lambda segment: segment.address)), memory.end))
    return tuple(images)


def compile_model(
    model: str | Path,
    config: ChipConfig | str | Path,
    precision: str = "mxfp8",
    *,
    chips: int = 1,
    max_context: int | None = None,
    max_sequences: int = 1,
    base: int = 0,
    weights: bool = True,
    schedule: Schedule | None = None,
    kernels: Mapping[str, object] | None = None,
    sample: Sequence[int] | None = None,
    stages: Path | None = None,
    progress: Progress | None = None,
) -> Program:
    """Compiles a Hugging Face name or folder for `chips` chips, into the addresses from `base` up.

    `max_context` defaults to 2,048, or to the model's own context if that is shorter.
    Without `weights` it reads only the checkpoint's JSON files, and the program has no weight segments.
    With `sample`, it holds only those slices of the system, in that order: it can be timed, but not run.
    `stages` is a folder for each stage as text.
    """
    chip, operands = load_config(config), operands_by_role(precision)
    check_chips(chips)
    slice_count = chips * chip.slices
    indices = range(slice_count) if sample is None else sample
    if sample is None:
        check_slices(chip, chips)
    _check_count("max_sequences", max_sequences, MAX_SEQUENCES)
    if type(base) is not int or not 0 <= base < chip.hbm_bytes or base % LINE_BYTES:
        raise InputError(f"base must be a multiple of {LINE_BYTES} inside a slice's HBM, not {base!r}")
    report = progress or (lambda line: None)
    source = Source(model)
    settings, end_tokens = read_settings(source)
    graph = build_model(settings)
    max_context = min(DEFAULT_CONTEXT, graph.context) if max_context is None else max_context
    _check_count("max_context", max_context, MAX_CONTEXT)
    schedule = schedule or Schedule()
    target = Target(
        model=graph,
        config=chip,
        chips=chips,
        placement=Placement(graph, slice_count, schedule),
        operands=operands,
        max_rows=min(MAX_ROWS, max_context * max_sequences),
        max_context=max_context,
        max_sequences=max_sequences,
        base=base,
        schedule=schedule,
        kernels=match_kernels(graph, kernels or {}),
    )
    tensors = None
    if weights:
        _lower_within_hbm(target, 0, source.label)  # before what may be a long download
        report(f"reading {source.label}")
        tensors, graph = _open_weights(source, settings)
        target = replace(target, model=graph, placement=Placement(graph, slice_count, schedule))
    tokenizer_files = source.tokenizer_files() if weights else {}

    if stages:
        dump_model(stages, target, report)

    slices = []
    for index in indices:
        if index % 16 == 0 and sample is None:
            report(f"generating code: slice {index} of {slice_count}")
        slices.append(_lower_within_hbm(target, index, source.label))
    first = slices[0]
    assert all(program.operations == first.operations for program in slices)
    return Program(
        config=chip,
        entry=base,
        slices=_images(slices, _render_weights(slices, tensors, report) if tensors else {}, base),
        model=ModelInterface(
            name=source.name,
            precision=precision,
            layers=graph.layers,
            vocab_size=graph.logits.width,
            end_tokens=end_tokens,
            max_context=max_context,
            max_sequences=max_sequences,
            max_rows=target.max_rows,
            has_weights=weights,
            request_address=first.request_address,
            argmax_address=first.argmax_address,
            layer_address=first.layer_address,
            logits=tuple(program.logits for program in slices if program.logits.count),
            tokenizer_files=tokenizer_files,
        ),
        symbols={"_start": base},
        tensors=tuple(piece for program in slices for piece in program.memory.tensors),
        operations=first.operations,
        code_ranges=tuple(program.code.ranges for program in slices),
        chips=chips,
    )
