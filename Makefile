# Each target is a thin call of `tepin`. `make help` lists them.

PYTHON    ?= python3
CONFIG    ?= small
MODEL     ?= HuggingFaceTB/SmolLM2-135M-Instruct
PRECISION ?= mxfp8
BENCH     ?= tensor
SEED      ?= 1
OUT       ?= out
WAVES     ?= 0

BIN   := .venv/bin
TEPIN := $(BIN)/tepin
READY := .venv/.ready

# A value reaches the shell as one word, whatever it holds.
quoted = '$(subst ','\'',$(value $1))'
CHIP  = --config $(call quoted,CONFIG)
WORK  = $(call quoted,MODEL) $(CHIP) --precision $(call quoted,PRECISION)
SIGNOFF = $(call quoted,OUT)/signoff

.DEFAULT_GOAL := help
.PHONY: help setup demo smoke verilog sim diverge ppa test lint signoff regress bench spec clean

help: ## list the targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "  make %-8s %s\n", $$1, $$2 }'
	@echo "Variables: CONFIG=$(CONFIG) PRECISION=$(PRECISION) BENCH=$(BENCH) SEED=$(SEED) OUT=$(OUT) WAVES=$(WAVES) MODEL=$(MODEL)"

setup: $(READY) ## create .venv, with Tepin and its test dependencies

$(READY): pyproject.toml constraints.txt scripts/setup.py
	$(PYTHON) scripts/setup.py
	@touch $@

demo: $(READY) ## generate the chip, run a real model on its RTL, and make the five comparisons
	$(TEPIN) generate $(CHIP) --out $(call quoted,OUT)/verilog
	$(TEPIN) verify $(WORK) --seed $(call quoted,SEED) --out $(call quoted,OUT)/demo

smoke: $(READY) ## one bench and a small random model on the tiny chip; downloads no model
	$(TEPIN) sim $(call quoted,BENCH) --config tiny --seed $(call quoted,SEED) --out $(call quoted,OUT)/smoke
	$(BIN)/python examples/random_model.py $(call quoted,OUT)/smoke/model
	$(TEPIN) verify $(call quoted,OUT)/smoke/model --config tiny --precision $(call quoted,PRECISION) \
		--only fsim-torch,fsim-rtl,emulation --out $(call quoted,OUT)/smoke

verilog: $(READY) ## write the chip's Verilog into OUT
	$(TEPIN) generate $(CHIP) --out $(call quoted,OUT)$(if $(filter file,$(origin OUT)),/verilog)

sim: $(READY) ## run the pyuvm bench BENCH; WAVES=1 writes an FST
	$(TEPIN) sim $(call quoted,BENCH) $(CHIP) --seed $(call quoted,SEED) $(if $(filter 1,$(WAVES)),--waves) \
		--out $(call quoted,OUT)$(if $(filter file,$(origin OUT)),/sim)

diverge: $(READY) ## judge each operation of MODEL against the golden, and write a report
	$(TEPIN) diverge $(WORK) --out $(call quoted,OUT)$(if $(filter file,$(origin OUT)),/diverge)

ppa: $(READY) ## synthesise the chip: size, logic depth, and an estimate of a token's energy for MODEL
	$(TEPIN) ppa --model $(WORK) --out $(call quoted,OUT)$(if $(filter file,$(origin OUT)),/ppa)

test: lint ## lint, then the tests: every bench, and a real model's layer on the RTL
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(READY) ## ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

signoff: $(READY) ## proofs, mutants and every bench over seeds, on one page in OUT/signoff
	$(TEPIN) prove --out $(SIGNOFF)/proofs
	$(TEPIN) mutate --seed $(call quoted,SEED) --count 300 --out $(SIGNOFF)/mutants || test $$? = 1
	$(TEPIN) regress --seed $(call quoted,SEED) --sign-off --out $(SIGNOFF) \
		--proofs $(SIGNOFF)/proofs/proofs.json --mutation $(SIGNOFF)/mutants/mutation.json

regress: $(READY) ## every bench over seeds from random state, then the long tests: big chips and whole models
	$(TEPIN) regress --seed $(call quoted,SEED) --no-toggles --out $(call quoted,OUT)/regress
	$(BIN)/pytest -m regress -n 2 --dist worksteal

bench: $(READY) ## measure simulation speed, and cycles on the RTL against the roofline
	$(BIN)/python scripts/bench speed --model $(WORK)
	$(BIN)/python scripts/bench roofline
	$(BIN)/python scripts/bench scale
	$(BIN)/python scripts/bench examples
	$(BIN)/python scripts/bench timing

spec: $(READY) ## render the spec's tables from tepin_spec
	$(BIN)/python -m tepin_spec.tables spec

clean: ## remove ./out and the checkers' caches; .venv and the build cache stay
	rm -rf out build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
