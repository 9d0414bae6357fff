"""Each stage of the compiler as text, in a folder. The text is for reading, and its form may change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tepin_spec.files import write_atomically
from tepin_spec.program import Operation, Program, Segment, SliceImage

from . import language as tl
from .assembly import listing
from .assembly.syntax import REGISTER_NAMES
from .graph import Linear, Model, Node
from .language.instructions import Bits
from .language.notes import keeping_traces
from .language.registers import allocate
from .language.scalars import describe, parts
from .language.tensors import Tensor
from .language.tiles import ELEMENT_BITS
from .language.trace import LABEL, Step
from .launch import KernelProgram
from .lowering import SliceProgram, Target, lower
from .memory import ELEMENT_NAMES, known

MAX_SLICES = 64
_SOURCE_COLUMN = 100
_BITS = {"u32": 32} | {name: ELEMENT_BITS[format] for format, name in ELEMENT_NAMES.items()}

Entry = tuple[int, int, Tensor | str]
"""Of a memory map: an address, a size, and what lies there."""


def _write(path: Path, title: str, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in (f"# {title}", *lines)))


def _address(value: tl.Int) -> str:
    constant = parts(value)[1]
    return f"{constant:#x}" if isinstance(value, int) else f"{describe(value - constant)}{constant:+#x}"


class _Operands:
    """Shows operands. A tensor is named for its memory, and has its type unless that was just shown."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._types: dict[str, str] = {}

    def name(self, tensor: Tensor) -> str:
        return self._names.setdefault(tensor.memory, f"t{len(self._names)}")

    def __call__(self, operand: object) -> str:
        if isinstance(operand, Tensor):
            name = self.name(operand)
            shown, self._types[name] = self._types.get(name), str(operand)
            return name if shown == str(operand) else f"{name}:{operand}"
        if isinstance(operand, tl.Tile):
            shape = f"{describe(operand.rows)} × {describe(operand.columns)}"
            place = f"at {_address(operand.address)} by {describe(operand.stride)}"
            return f"{operand.format.name.lower()}[{shape} {place}]"
        if isinstance(operand, Bits):
            return f"bits({describe(operand.word)})"
        return f"{operand:.7g}" if isinstance(operand, float) else repr(operand)


def _with_source(text: str, file: str, line: int) -> str:
    return f"{text:<{_SOURCE_COLUMN}}  # {file}:{line}"


def _notes(
    trace: tl.Trace, operations: Sequence[Operation], show: _Operands, *, typed: bool
) -> Iterator[str]:
    assert trace.notes
    operation = None
    for line in (each for each in trace.notes.lines if (each.typed if typed else each.lowered)):
        indent = "  " * (line.depth - 1)
        if line.operation not in (operation, None):
            yield f"{indent}# {operations[line.operation].name}"
        operation = line.operation
        yield _with_source(indent + line.text(show), *line.place)


def _steps(steps: Iterable[Step], register: Callable[[int], str]) -> Iterator[str]:
    for step in steps:
        if step.name == LABEL:
            yield f"L{step.target}:"
            continue
        words = [f"{key}={register(number)}" for key, number in sorted(step.registers.items())]
        words += [f"{key}={getattr(value, 'name', value)}".lower() for key, value in step.fields.items()]
        words += [] if step.target is None else [f"L{step.target}"]
        yield _with_source(f"  {step.name} {', '.join(words)}", step.origin.file, step.origin.line)


def _table(rows: Iterable[tuple[int, int, str]]) -> Iterator[str]:
    yield f"{'address':>10}  {'bytes':>13}  holds"
    yield from (f"{address:#010x}  {size:>13,}  {text}" for address, size, text in sorted(rows))


def _dump_slice(
    folder: Path, trace: tl.Trace, program: Program, index: int, tensors: Iterable[Entry]
) -> None:
    assert trace.notes
    show, spill = _Operands(), trace.notes.spill_address
    typed, lowered = (list(_notes(trace, program.operations, show, typed=each)) for each in (True, False))
    _write(folder / "1-trace.txt", "the operations, with their types. %N is a run-time integer", typed)
    _write(folder / "2-tiles.txt", "tile instructions, after layout conversion: d, a, b, c", lowered)
    _write(folder / "3-code.txt", "instructions on unlimited registers", _steps(trace.steps, "%{}".format))
    allocated = _steps(allocate(trace.steps, spill), REGISTER_NAMES.__getitem__)
    _write(folder / "4-registers.txt", "after register allocation", allocated)
    rows = [(address, size, _holding(what, show)) for address, size, what in tensors]
    segments = program.slices[index].segments
    rows += [(each.address, each.data.nbytes, "code") for each in segments if each.section == "code"]
    rows.append((spill, tl.SPILL_BYTES, "spilled registers"))
    _write(folder / "5-memory.txt", "the memory map", _table(rows))
    _write(folder / "6-assembly.txt", "machine code, under its source lines", listing(program, index))


def _holding(what: Tensor | str, show: _Operands) -> str:
    if isinstance(what, str):
        return what
    assert what.made
    offsets = f", index bits to offsets {what.matrix.images}" if what.matrix else ""
    return f"{show.name(what)}:{what} from {what.made[0]}:{what.made[1]}{offsets}"


def dump_kernel(folder: Path, built: KernelProgram, traces: Sequence[tl.Trace]) -> None:
    """`traces` are those that `keeping_traces` collected while the kernel was built."""
    for index, (trace, space) in enumerate(zip(traces[:MAX_SLICES], built.workspaces, strict=False)):
        tensors = [(known(each.address), each.size, each.tensor) for each in space.allocations]
        _dump_slice(folder / f"slice{index}", trace, built.program, index, tensors)


def _setting(value: object) -> str:
    """On one line. A tuple has an entry for each layer."""
    if isinstance(value, tuple):
        return str(value[0]) if len(set(value)) == 1 else str(value)
    return str(value) if isinstance(value, str | int | float) else type(value).__name__


def _graph(model: Model) -> Iterator[str]:
    yield f"{model.layers} layers"
    for node in model.nodes():
        settings = {key: value for key, value in vars(node).items() if key != "name" and value is not None}
        words = [each.name for each in node.inputs]
        words += [
            f"{key}={_setting(value)}" for key, value in settings.items() if not isinstance(value, Node)
        ]
        yield f"{node.name} [{node.width}] = {type(node).__name__}({', '.join(words)})"


def _placement(target: Target) -> Iterator[str]:
    placement = target.placement
    for node in (each for each in target.model.nodes() if each in placement.held):
        shares = placement.held[node]
        spans = [shares.of(index) for index in range(min(placement.slices, MAX_SLICES))]
        held = " ".join(f"{span.start}:{span.stop}" for span in spans)
        words = ["replicated" if all(len(span) == node.width for span in spans) else f"columns {held}"]
        words += [f"split by {placement.splits[node].name.lower()}"] if isinstance(node, Linear) else []
        words += ["the user's kernel"] if node.name in target.kernels else []
        yield f"{node.name}: {', '.join(words)}"


def _model_memory(lowered: SliceProgram) -> Iterator[tuple[int, int, str]]:
    for piece in lowered.memory.tensors:
        last = sum((size - 1) * stride for size, stride in zip(piece.shape, piece.strides, strict=True))
        box = ", ".join(
            f"{start}:{start + size}" for start, size in zip(piece.origin, piece.shape, strict=True)
        )
        text = f"{piece.kind} {piece.name}[{box}] {piece.format}"
        text += "" if piece.scale_address is None else f", scales at {piece.scale_address:#x}"
        yield piece.address, -(-(last + 1) * _BITS[piece.format] // 8), text


def dump_model(folder: Path, target: Target, progress: Callable[[str], None]) -> None:
    """The graph, the placement, and the stages of each of the first `MAX_SLICES` slices."""
    _write(
        folder / "1-graph.txt",
        "the model's graph: a node [its width] = what computes it",
        _graph(target.model),
    )
    _write(folder / "2-placement.txt", "the columns of each node that each slice holds", _placement(target))
    for index in range(min(target.placement.slices, MAX_SLICES)):
        progress(f"writing the stages of slice {index}")
        with keeping_traces() as traces:
            lowered = lower(target, index)
        image = SliceImage((Segment("code", lowered.code.address, memoryview(lowered.code.data)),), 0)
        program = Program(
            config=target.config,
            entry=lowered.code.address,
            slices=(image,),
            operations=lowered.operations,
            code_ranges=(lowered.code.ranges,),
        )
        _dump_slice(folder / f"slice{index}", traces[-1], program, 0, _model_memory(lowered))
