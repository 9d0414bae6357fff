import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Tests run two at a time, so each keeps to one core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell starts a background job with SIGINT ignored, and what a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small_llama(tmp_path_factory):
    """A folder with a random Llama of two layers, and no tokenizer."""
    from tepin_verif.golden import save_random_model

    return save_random_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def smollm2():
    """The folder of SmolLM2-135M-Instruct, downloaded if need be."""
    from tepin_compiler import local_folder

    return local_folder(SMOLLM2)


@pytest.fixture(scope="session")
def smollm2_layer(smollm2, tmp_path_factory):
    """SmolLM2 cut to its first layer and its first 1,024 tokens, which leaves the head a small part."""
    from safetensors.torch import load_file, save_file

    folder, vocabulary = tmp_path_factory.mktemp("smollm2-layer"), 1024
    tensors = load_file(smollm2 / "model.safetensors")
    kept = {name: value for name, value in tensors.items() if "layers." not in name or "layers.0." in name}
    kept["model.embed_tokens.weight"] = kept["model.embed_tokens.weight"][:vocabulary].clone()
    save_file(kept, folder / "model.safetensors")
    config = json.loads((smollm2 / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"num_hidden_layers": 1, "vocab_size": vocabulary})
    )
    return folder


def _unpack_package(package, companions, prefix):
    with tempfile.TemporaryDirectory(dir=prefix.parent) as name:
        folder = Path(name)

        def run(*command):
            env = os.environ | {"LC_ALL": "C"}
            return subprocess.run(
                command, cwd=folder, env=env, check=True, capture_output=True, text=True
            ).stdout

        def download(*options):
            needed = re.findall(r"Depends: (\S+)", run("apt-cache", *options, "depends", package))
            run(
                "apt-get",
                *options,
                "download",
                package,
                *(each for each in needed if each.startswith(companions)),
            )

        try:
            download()
        except subprocess.CalledProcessError:  # the machine's package lists are missing or old
            (folder / "lists" / "partial").mkdir(parents=True)
            private = ("-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}")
            run("apt-get", *private, "update")
            download(*private)
        for archive in folder.glob("*.deb"):
            run("dpkg", "-x", archive, "root")
        (folder / "root").replace(prefix)


@pytest.fixture(scope="session")
def debian_package():
    """Unpacks a package of Debian or Ubuntu into the cache, without root, and gives what stands for `/`.

    Those of its dependencies whose names start with one of `companions` come too.
    """
    from tepin_spec.files import cache_dir
    from tepin_verif.locks import locked

    def root_of(package, companions=()):
        prefix = cache_dir() / "tools" / package
        with locked(prefix, f"another process to fetch {package}"):
            try:
                if not prefix.exists():
                    _unpack_package(package, companions, prefix)
            except (OSError, subprocess.CalledProcessError) as error:
                cause = getattr(error, "stderr", error)
                pytest.fail(f"Install the package {package}. apt could not fetch it: {cause}", pytrace=False)
        return prefix

    return root_of


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs `tepin` in this process, and gives what a subprocess would."""
    from tepin.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tepin", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(sys.argv, stop.value.code or 0, *capfd.readouterr())

    return run
