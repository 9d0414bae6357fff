"""Plants one fault, and runs the product's own comparisons on what results."""

from contextlib import contextmanager
from functools import cache

from pytest import MonkeyPatch

import tepin
from tepin_compiler import compile_model
from tepin_spec.config import PRESETS
from tepin_verif.benches import process, run_bench
from tepin_verif.build import emitted_verilog, targets
from tepin_verif.comparisons.benches import judge_ips, judge_top
from tepin_verif.comparisons.result import COMPARISONS, not_run
from tepin_verif.diverge.lockstep import compare_backends
from tepin_verif.golden import save_random_model
from tepin_verif.progress import silent

from . import FAULTS
from .wrappers import FAULT_VARIABLE, PATTERN_VARIABLE, wrapped

CHIP, SEED = PRESETS["tiny"], 1
PROMPT, NEW_TOKENS = [5, 17, 42], 2
OF_THE_MODEL = ("fsim-torch", "fsim-rtl", "emulation")

_TAMPERS = [fault.tamper for fault in FAULTS.values() if fault.tamper]
_ANY_BENCH = ("network", "Collectives")


class Trials:
    """A fault is given by its name, and None is no fault: the same wrapped Verilog, with none chosen."""

    def __init__(self, folder):
        self._out = folder / "out"
        # With two KV heads on each slice, one can be taken for the other.
        self._model = save_random_model(folder / "model", num_attention_heads=8, num_key_value_heads=4)
        self.sound = cache(lambda precision: self._verify(None, OF_THE_MODEL, precision))
        self.bench = cache(self._bench)

    def every_comparison(self, name):
        """All of `tepin verify`, with nothing shared or left out."""
        return self._verify(name, tuple(COMPARISONS), FAULTS[name].precision if name else "mxfp8")

    def comparisons(self, name):
        """Runs what the fault concerns. A comparison that runs none of the faulty code is the sound one."""
        fault = FAULTS[name]
        own = self._verify(name, fault.touches, fault.precision)
        shared = {
            each: self.sound(fault.precision)[each] for each in OF_THE_MODEL if each not in fault.touches
        }
        ip = self.bench(name, *fault.bench) if fault.bench else self.bench(None, *_ANY_BENCH)
        top = judge_top(self.bench(name, "top", fault.top)) if fault.top else not_run("top")
        return own | shared | {"ip": judge_ips([ip]), "top": top}

    def first_difference(self, name):
        """Between the RTL and rtl mode."""
        precision = FAULTS[name].precision
        with self._planted(name):
            program = compile_model(self._model, CHIP, precision)
            return compare_backends(program, PROMPT, NEW_TOKENS, waves=False).first_divergence

    def _verify(self, name, only, precision):
        with self._planted(name):
            result = tepin.verify(
                self._model,
                out=self._out,
                only=only,
                config=CHIP,
                precision=precision,
                tokens=PROMPT,
                max_new_tokens=NEW_TOKENS,
                seed=SEED,
                golden_device="cpu",
            )
        return {item.id: item for item in result.comparisons}

    def _bench(self, name, bench, test):
        with self._planted(name):
            return run_bench(bench, CHIP, seed=SEED, test=test, out_dir=self._out, progress=silent)

    @contextmanager
    def _planted(self, name):
        fault = FAULTS.get(name)
        tamper = fault and fault.tamper
        pattern = tamper.pattern(compile_model(self._model, CHIP, fault.precision)) if tamper else 0
        with MonkeyPatch.context() as patch:
            patch.setattr(targets, "emitted_verilog", _wrapped_verilog)
            patch.setenv(FAULT_VARIABLE, str(_TAMPERS.index(tamper) + 1 if tamper else 0))
            patch.setenv(PATTERN_VARIABLE, str(pattern))
            if fault:
                fault.patch(patch)
                _plant_in_benches(patch, name)
            yield


def _wrapped_verilog(config, ip, **options):
    return wrapped(emitted_verilog(config, ip, **options), config, _TAMPERS)


def _plant_in_benches(patch, name):
    environment = process.environment

    def with_the_hook(*arguments):
        variables = environment(*arguments)
        modules = f"{__package__}.bench_hook,{variables['COCOTB_TEST_MODULES']}"
        return variables | {"COCOTB_TEST_MODULES": modules, "PLANTED_FAULT": name}

    patch.setattr(process, "environment", with_the_hook)
