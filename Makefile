PYTHON ?= python3
PEER_PYTHON ?= python3.12
PEERS := .tools/peers
NLTK_FOLDER := .tools/nltk_data
PUNKT := $(NLTK_FOLDER)/tokenizers/punkt_tab/english
BIN := .venv/bin
ISOLATED := scripts/loopback-only
DEMO_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# Each is fetched by name, since a mirror of the hub may not list a commit's files.
DEMO_FILES := config.json generation_config.json merges.txt model.safetensors special_tokens_map.json \
  tokenizer.json tokenizer_config.json vocab.json
RAY_TESTS := tests/e2e/test_network.py tests/e2e/test_ray.py tests/e2e/test_autoscaler.py tests/e2e/test_fleet.py \
  tests/e2e/test_agents.py -k "not real_model"
# Ray starts many times slower from source than from bytecode.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-slow test-ray lint format bench bench-likelihoods parity census pins clean
help: ## List these targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 19

demo: .venv/.engine ## Run a real model, edit the grader, and regrade with no engine
	PATH="$(CURDIR)/$(BIN):$$PATH" $(ISOLATED) examples/demo/demo.sh

test: .venv/.installed ## Run the tests
	$(ISOLATED) $(BIN)/pytest -n 2 -m "not slow" $(ARGS)

test-slow: .venv/.engine ## Run the slow tests: commands, crashes, a real model, Kubernetes, the wheel
	$(ISOLATED) $(BIN)/pytest -n 2 -m slow $(ARGS)

test-ray: .venv/.installed ## Run the tests that depend on Ray's version, as in: make test-ray RAY=2.58.0
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps --target .tools/ray-$(RAY) ray==$(RAY)
	PYTHONPATH="$(CURDIR)/.tools/ray-$(RAY)" $(ISOLATED) $(BIN)/pytest $(RAY_TESTS) $(ARGS)

lint: .venv/.installed ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.installed ## Mend the style
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv/.installed $(PEERS)/.installed $(PEERS)/owed/.installed ## Measure speed and memory, beside the peers
	$(ISOLATED) $(BIN)/python benchmarks/speed.py --peers $(PEERS) --chart docs/speed.svg $(ARGS)

bench-likelihoods: .venv/.engine ## Measure log-likelihoods from a real model, beside lm-eval
	$(ISOLATED) $(BIN)/python benchmarks/speed.py $(or $(ARGS),likelihoods)

parity: .venv/.engine $(PUNKT) ## Compare figures and times with lm-eval's, as in: make parity ARGS="gsm8k ifeval"
	NLTK_DATA="$(CURDIR)/$(NLTK_FOLDER)" $(ISOLATED) $(BIN)/python benchmarks/parity.py $(ARGS)

census: .venv/.engine ## Count the tasks of lm-eval that owed can serve
	$(ISOLATED) $(BIN)/python benchmarks/census.py $(ARGS)

pins: .venv/.installed ## Write constraints.txt from the newest versions that fit
	(head -n 1 constraints.txt; grep -E '^(torch|uv)==' constraints.txt \
	  | $(BIN)/uv pip compile --quiet pyproject.toml - --all-extras --no-header --no-annotate \
	  | grep -vE '^(nvidia-|cuda-|triton)') > constraints.new
	mv constraints.new constraints.txt

clean: ## Remove the environment and the demo's run
	rm -rf .venv .tools runs

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "owed needs Python 3.11 or later: try make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt uv
	$(INSTALL) --editable '.[dev]'
	touch $@

# pip installs torch, since it honours a CPU build that the machine's pip settings offer.
.venv/.engine: .venv/.installed | .venv/.model
	$(BIN)/python -m pip install --quiet -c constraints.txt torch
	$(INSTALL) 'transformers[serving]'
	touch $@

# This is a link into Hugging Face's cache, so the model is fetched again if that cache is cleared.
.venv/.model: | .venv/.installed
	for file in $(DEMO_FILES); do $(BIN)/hf download --quiet $(DEMO_MODEL) $$file || exit; done
	ln -sf "$$($(BIN)/hf download --quiet $(DEMO_MODEL) model.safetensors)" $@

$(PEERS)/.installed: benchmarks/peers.py | .venv/.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python benchmarks/peers.py install $(PEERS) --python $(PEER_PYTHON)
	touch $@

# Beside the peers, owed has an environment of its own too, with no extras.
$(PEERS)/owed/.installed: .venv/.installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode -c constraints.txt --editable .
	touch $@

# ifeval splits sentences with this. conda-forge has it only in NLTK's older format, among 3 GB of other data.
$(PUNKT): | .venv/.installed
	micromamba create --quiet --yes --no-deps --root-prefix "$(CURDIR)/.tools/unpacking" \
	  --prefix "$(CURDIR)/.tools/unpacking/nltk" --override-channels --channel conda-forge nltk_data=2019.07.04
	$(BIN)/python scripts/convert_punkt.py .tools/unpacking/nltk/lib/nltk_data/tokenizers/punkt/PY3/english.pickle $@
	rm -rf .tools/unpacking
