"""`generate`: the chip, or one IP, as Verilog."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.config import load_config
from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import write_atomically
from tepin_verif.build import check_replacements
from tepin_verif.build.cache import prune
from tepin_verif.build.splice import OWN_LIST, splice
from tepin_verif.build.verilog import CONVERTED, check_whole
from tepin_verif.own_ip import origins
from tepin_verif.own_ip.output import check_copies, write_copies, write_new
from tepin_verif.own_ip.stub import stub_of
from tepin_verif.progress import Progress, silent, sparing

from .arguments import DEFAULT_CONFIG, Config, PathLike, Replace, output_folder, own_blocks

_BLOCK_BYTES = 4096
_SPARE_BYTES = 256 << 10  # for the file list, the manifest and the waivers


@dataclass(frozen=True)
class Generated:
    """The top module's name, the file list `files.f`, and the Verilog files that it lists."""

    top: str
    file_list: Path
    files: tuple[Path, ...]
    replaced: dict[str, str]


def generate(
    out: PathLike,
    *,
    config: Config = DEFAULT_CONFIG,
    ip: str = "top",
    prefix: str = "tepin_",
    assertions: bool = True,
    replace: Replace = None,
    stub: bool = False,
    progress: Progress = silent,
) -> Generated:
    """Writes the chip, or one IP, as Verilog-2005 with a file for each module, and `manifest.json`.

    The files of the blocks in `replace` are copied in. `stub` writes only an IP's shell, to be filled in.
    """
    from tepin_hw.generate import FILE_LIST, Design, emit, write_design

    folder, chip = output_folder(out), load_config(config)
    if stub:
        if replace:
            raise InputError("--stub writes an empty block, with nothing to replace. Leave one option out.")
        shell = stub_of(ip, chip, prefix)
        write_new({f"{prefix}{ip}.v": shell, FILE_LIST: f"{prefix}{ip}.v\n"}, folder)
        return Generated(prefix + ip, folder / FILE_LIST, (folder / f"{prefix}{ip}.v",), {})
    blocks = own_blocks(replace)
    for block in blocks:
        if Path(block.origin).parent.resolve() == folder.resolve():
            raise InputError(f"{folder} holds {block}. Choose another folder for the output.")
    check_replacements(blocks, chip, prefix)
    design = emit(chip, ip, prefix=prefix, assertions=assertions, progress=sparing(progress))
    check_whole(design.files, design.top)
    prune(CONVERTED)
    spliced = splice({**design.files, design.vlt_name: design.vlt}, ip, chip, blocks, prefix)
    spliced.require_all(blocks)
    generated = {name: spliced.files[name] for name in design.files if name in spliced.files}
    copies = {path: text for block in blocks for path, text in block.files}
    check_copies(copies, folder)
    _check_room([*generated.values(), *copies.values()], folder)
    write_design(Design(spliced.top, generated, spliced.files[design.vlt_name], design.origin), folder)
    write_copies(copies, folder)
    own_lines = spliced.files.get(OWN_LIST, "")
    if own_lines:
        write_atomically(folder / FILE_LIST, (folder / FILE_LIST).read_text() + own_lines)
    listed = [*generated, *(line for line in own_lines.split() if line in copies)]
    return Generated(
        spliced.top, folder / FILE_LIST, tuple(folder / name for name in listed), origins(blocks)
    )


def _check_room(texts: Iterable[str], folder: Path) -> None:
    """Writes as much to a nameless file, so that a full disk does not leave a mixture of two designs."""
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.is_dir())
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(bytes(_SPARE_BYTES))
            for text in texts:
                file.write(text.encode(errors="replace") + bytes(_BLOCK_BYTES))
    except OSError as error:
        raise ToolError(
            f"cannot write in {folder}: {error.strerror}. Free some space, or choose another folder."
        ) from error
