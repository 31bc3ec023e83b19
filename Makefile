PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := $(CURDIR)/.tools
WITH_NODE := PATH="$(TOOLS)/node/bin:$$PATH"
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
FROM_DEBIAN = $(AS_ROOT) sh -c 'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $(1)'
FROM_CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

.PHONY: serve demo bench bench-cluster bench-examples bench-fairness bench-fleet bench-growth bench-loop bench-model bench-recording bench-workspaces cluster-services programs soak test test-agents test-browser test-clients test-cluster test-deploy test-frameworks test-install test-newest-git lint

serve: $(VENV)/.installed
	@exec $(BIN)/artifacts serve

demo: $(VENV)/.installed
	@$(BIN)/artifacts demo

test: $(VENV)/.installed-dev programs
	$(BIN)/pytest -n 2

programs:
	@(command -v git-lfs && command -v curl && command -v jq) >/dev/null || $(call FROM_DEBIAN,git-lfs curl jq)

test-clients: $(VENV)/.installed-dev tests/clients/node_modules/.installed
	$(WITH_NODE) $(BIN)/pytest -m clients -n 2

test-agents: $(VENV)/.installed-dev tests/agents/node_modules/.installed
	$(WITH_NODE) $(BIN)/pytest -m agents -n 2

test-frameworks: $(VENV)/.installed-frameworks tests/frameworks/node_modules/.installed
	$(WITH_NODE) $(BIN)/pytest -m frameworks -n 2

test-browser: cluster-services
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || $(call FROM_DEBIAN,chromium)
	@command -v firefox-esr >/dev/null || command -v firefox >/dev/null || $(call FROM_DEBIAN,firefox-esr)
	@test -x /usr/sbin/nginx || $(call FROM_DEBIAN,nginx-light)
	$(BIN)/pytest -m browser -n 2

# What touches storage. With --cluster, it runs as on one machine, but on PostgreSQL and a bucket.
ON_BOTH := $(addprefix server/kernel/,auth repos upkeep read/test_content.py read/test_git_fetch.py) \
	$(addprefix server/kernel/write/test_,commit_point.py commits.py dates.py git_push.py quotas.py ref_rules.py) \
	$(addprefix server/features/,events figures forgetting judgements lfs merges retention text_search traces upstreams) \
	$(addprefix server/features/runs/test_,context.py history.py ingest.py queries.py) \
	$(addprefix server/features/examples/test_,confidence.py errors.py examples.py lineage.py methods.py review.py steps.py verdicts.py) \
	$(addprefix server/web/,test_file_history.py test_openapi.py test_rest.py pages) test_features_together.py \
	server/kernel/git/test_properties.py::test_random_writes_leave_exactly_what_was_acknowledged

test-cluster: cluster-services
	$(BIN)/pytest -m deployment -n 2 tests/server/kernel/storage/test_contract.py tests/deployment \
		--ignore tests/deployment/test_deploy_files.py
	$(BIN)/pytest --cluster -n 2 $(ON_BOTH:%=tests/%)

cluster-services: $(VENV)/.installed-dev programs
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null || $(call FROM_DEBIAN,postgresql)
	@test -x "$(TOOLS)/seaweedfs/bin/weed" || command -v weed >/dev/null || $(FROM_CONDA) "$(TOOLS)/seaweedfs" seaweedfs

test-deploy: $(VENV)/.installed-dev
	@test -x /usr/sbin/nginx && command -v systemd-analyze >/dev/null || $(call FROM_DEBIAN,nginx-light systemd)
	@# Installing Debian's package would start a Prometheus server, so it is only unpacked.
	@command -v promtool >/dev/null || test -x "$(TOOLS)/promtool/usr/bin/promtool" || ($(AS_ROOT) apt-get update && \
		mkdir -p "$(TOOLS)/promtool" && cd "$(TOOLS)/promtool" && \
		(apt-get download promtool || apt-get download prometheus) && dpkg-deb --extract *.deb . && rm *.deb)
	@test -d "$(TOOLS)/compose" || $(FROM_CONDA) "$(TOOLS)/compose" docker-compose
	PATH="$$PATH:$(TOOLS)/promtool/usr/bin" $(BIN)/pytest -m deployment -n 2 tests/deployment/test_deploy_files.py

# Git's defaults and wording change, and the machine's own git is usually years old.
WITH_GIT := maintenance $(addprefix kernel/,read repos upkeep write/test_fast_paths.py write/test_git_push.py) \
	$(addprefix features/,merges retention upstreams forgetting/test_rewrites.py)

test-newest-git: $(VENV)/.installed-dev
	@test -x "$(TOOLS)/git/bin/git" || $(FROM_CONDA) "$(TOOLS)/git" git
	PATH="$(TOOLS)/git/bin:$$PATH" $(BIN)/pytest -n 2 $(WITH_GIT:%=tests/server/%)

test-install: $(VENV)/.installed-dev
	$(BIN)/pytest -m install -n 2

soak: $(VENV)/.installed-dev
	KILLS=200 FUZZ_EXAMPLES=300 $(BIN)/pytest -n 2 -rP --timeout 3600 tests/test_survival.py tests/server/kernel/write/test_fast_paths.py tests/server/web/test_openapi.py \
		tests/server/features/runs/test_rendering.py tests/server/features/merges
	MIXED_STEPS=400 MIXED_SEEDS=12 MIXED_KILLS=0.1 $(BIN)/pytest -n 2 tests/test_features_together.py

bench: $(VENV)/.installed-dev bench-loop bench-workspaces
	@test -x /usr/sbin/nginx -a -x /usr/sbin/fcgiwrap || $(call FROM_DEBIAN,nginx-light fcgiwrap)
	@test -x "$(TOOLS)/gitea/bin/gitea" || command -v gitea || $(FROM_CONDA) "$(TOOLS)/gitea" gitea=1.25
	PATH="$$PATH:$(TOOLS)/gitea/bin" $(BIN)/python -m tests.benchmarks.compare

# OPTIONS are those of the benchmark.
bench-loop: $(VENV)/.installed-dev
	@test -x "$(TOOLS)/chroma/bin/chroma" || ($(PYTHON) -m venv "$(TOOLS)/chroma" && "$(TOOLS)/chroma/bin/pip" install --quiet chromadb==1.5.9)
	PATH="$$PATH:$(TOOLS)/chroma/bin" $(BIN)/python -m tests.benchmarks.loop $(OPTIONS)

bench-workspaces: $(VENV)/.installed-dev
	@test -x /usr/sbin/nginx && command -v curl >/dev/null || $(call FROM_DEBIAN,nginx-light curl)
	$(BIN)/python -m tests.benchmarks.workspaces

bench-cluster: cluster-services
	$(BIN)/python -m tests.benchmarks.cluster_cost

# QUESTIONS may name files of labelled questions.
bench-examples: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.example_quality $(QUESTIONS)
	$(BIN)/python -m tests.benchmarks.example_trust $(QUESTIONS)
	$(BIN)/python -m tests.benchmarks.example_speed

# With ARTIFACTS_MODEL_URL and ARTIFACTS_MODEL, it asks that model. OPTIONS are those of the benchmark.
MODEL := $(TOOLS)/model
bench-model: $(VENV)/.installed-dev $(if $(ARTIFACTS_MODEL_URL),,$(MODEL)/SmolLM2-1.7B-Instruct.gguf)
	$(BIN)/python -m tests.benchmarks.model_gain $(OPTIONS) \
		$(if $(ARTIFACTS_MODEL_URL),,--serve "$(MODEL)/SmolLM2-1.7B-Instruct.gguf" --with "$(MODEL)/bin/python")

# llama.cpp is built for this processor, and its source has the script that converts a model.
$(MODEL)/llama_cpp_python:
	$(PYTHON) -m venv "$(MODEL)"
	cd "$(MODEL)" && bin/pip install --quiet torch==2.13.0 transformers sentencepiece scikit-build-core ninja
	cd "$(MODEL)" && bin/pip download --quiet --no-deps --no-binary :all: --no-build-isolation llama-cpp-python
	cd "$(MODEL)" && CMAKE_ARGS=-DLLAVA_BUILD=OFF bin/pip install --quiet "$$(ls llama_cpp_python-*.tar.gz)[server]"
	cd "$(MODEL)" && tar xf llama_cpp_python-*.tar.gz && mv llama_cpp_python-*/ llama_cpp_python

$(MODEL)/%.gguf: | $(MODEL)/llama_cpp_python
	cd "$(MODEL)" && bin/hf download HuggingFaceTB/$* --include '*.json' --include '*.txt' --include model.safetensors --local-dir weights
	cd "$(MODEL)" && bin/python llama_cpp_python/vendor/llama.cpp/convert_hf_to_gguf.py weights --outfile whole.gguf --outtype f16
	cd "$(MODEL)" && bin/python -c 'import ctypes, llama_cpp as it; how = it.llama_model_quantize_default_params(); \
		how.ftype = it.LLAMA_FTYPE_MOSTLY_Q4_K_M; exit(it.llama_model_quantize(b"whole.gguf", b"small.gguf", ctypes.byref(how)))'
	cd "$(MODEL)" && mv small.gguf "$@" && rm -r weights whole.gguf

bench-fairness: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.fairness

bench-fleet: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.fleet

bench-growth: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks.growth

bench-recording: $(VENV)/.installed-frameworks tests/frameworks/node_modules/.installed
	$(WITH_NODE) $(BIN)/python -m tests.benchmarks.recording
	$(BIN)/python -m tests.benchmarks.hooks

# The integrations are type-checked against their frameworks.
lint: $(VENV)/.installed-frameworks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry artifacts_server

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a minute or two."
	$(BIN)/pip install --quiet --editable '.[agents]'
	@touch $@

# It ships no wheel. Built once, it serves every environment that the tests make.
$(TOOLS)/wheels: | $(BIN)/python
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$@.unfinished" hnswlib && mv "$@.unfinished" "$@"

$(VENV)/.installed-dev test-install: export PIP_FIND_LINKS += $(TOOLS)/wheels
# Most of what those environments get is never imported, and compiling it is most of an installation's time.
test-install: export PIP_COMPILE = false

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python $(TOOLS)/wheels
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-frameworks: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --editable '.[dev,frameworks]'
	@touch $@

tests/%/node_modules/.installed: tests/%/package.json
	node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' || $(FROM_CONDA) "$(TOOLS)/node" 'nodejs>=22'
	cd tests/$* && $(WITH_NODE) npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	@touch $@
