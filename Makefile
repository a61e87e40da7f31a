PYTHON ?= python3
# MaxText needs this version. The variable lets pyenv's shim find it.
PYTHON_312 ?= PYENV_VERSION=3.12 python3.12
BIN := .venv/bin
MARKERS := $(wildcard */py.typed)
FOLDERS := $(MARKERS:/py.typed=)
# mypy, import-linter and protoc derive module names from paths, so they read these links.
LINKS := $(FOLDERS:%=.ns/goodstream/%)
INSTALLED := .venv/.installed
PROTOC := .venv-protoc/.installed
TUNIX := .venv-tunix/.installed
MAXTEXT := .venv-maxtext/.installed
TORCH := .venv-torch/.installed

.PHONY: install demo deploy test test-slow test-browser test-faults test-install test-schedulers \
	test-tunix test-maxtext test-torch bench lint format protos lock clean

install: $(INSTALLED)

$(INSTALLED): requirements.lock setup.py $(MARKERS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.ns/goodstream/%:
	mkdir -p $(@D)
	ln -sfn ../../$* $@

demo: $(INSTALLED)
	@$(BIN)/goodstream demo

# make deploy SUBSCRIPTION=projects/P/subscriptions/S BUCKET=gs://B REGION=R [FLAGS=--update]
deploy: $(INSTALLED)
	$(foreach name,SUBSCRIPTION BUCKET REGION,$(if $($(name)),,$(error Set $(name): see docs/deploy.md)))
	$(BIN)/goodstream run --runner DataflowRunner --subscription '$(SUBSCRIPTION)' \
		--bucket '$(BUCKET)' --region '$(REGION)' $(FLAGS)

# A shared machine can pause for longer than a test that is held to a real clock allows. So tests
# marked `clock` run alone, and only they get a second try, which names them.
by_the_clock = $(1) -m $(2) || { echo '== These clock tests need a second try:'; \
	$(1) -m $(2) --last-failed --last-failed-no-failures none --verbose; }

# Many tests wait for servers and timers, so more workers than cores pay off.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow and not clock'
	$(call by_the_clock,$(BIN)/pytest,'clock and not slow')

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'slow and not clock'
	$(call by_the_clock,$(BIN)/pytest,'clock and slow')

# These mostly wait for outages to pass.
test-faults: $(INSTALLED)
	$(BIN)/pytest tests/faults --numprocesses 9 --maxschedchunk 1 -rfEs

test-browser: $(INSTALLED)
	$(BIN)/pytest tests/browser

test-install: $(INSTALLED)
	$(BIN)/pytest tests/install

# Each starts a real scheduler on loopback, and is skipped if that is not installed.
test-schedulers: $(INSTALLED)
	$(BIN)/pytest tests/schedulers --numprocesses 2 --dist loadfile -rfEs

# Tunix is 1.4 GB and sets its own versions of JAX and protobuf.
$(TUNIX): tests/tunix/requirements.lock setup.py $(MARKERS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	$(@D)/bin/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

test-tunix: $(TUNIX)
	.venv-tunix/bin/pytest tests/tunix -m 'not clock'
	$(call by_the_clock,.venv-tunix/bin/pytest tests/tunix,clock)

# So does MaxText. Its tests compile the bytecode that they need.
$(MAXTEXT): tests/maxtext/requirements.lock setup.py $(MARKERS)
	$(PYTHON_312) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	$(@D)/bin/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

test-maxtext: $(MAXTEXT)
	.venv-maxtext/bin/pytest tests/maxtext -m 'not clock'
	$(call by_the_clock,.venv-maxtext/bin/pytest tests/maxtext,clock)

# Not locked, since what PyTorch needs depends on the build that pip finds.
$(TORCH): tests/pytorch/requirements.txt tests/pytorch/requirements-apart.txt setup.py $(MARKERS)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $< --editable .
	$(@D)/bin/pip install --quiet --no-compile --no-deps --upgrade --target $(@D)/apart \
		--requirement tests/pytorch/requirements-apart.txt
	touch $@

# The ranks' tests fill the machine by themselves.
test-torch: $(TORCH)
	.venv-torch/bin/pytest tests/pytorch --numprocesses 2 --dist loadfile -m 'not clock' \
		--ignore tests/pytorch/test_ranks.py
	.venv-torch/bin/pytest tests/pytorch/test_ranks.py -m 'not clock'
	$(call by_the_clock,.venv-torch/bin/pytest tests/pytorch,clock)

# One at a time: make bench BENCHMARKS=accounting
BENCHMARKS ?= accounting ranks logs sacct history recorder launcher rank_timing adapters gate \
	gate_optax shards dashboard fleet soak
bench: $(INSTALLED) $(if $(filter launcher,$(BENCHMARKS)),$(MAXTEXT)) \
		$(if $(filter rank_timing adapters,$(BENCHMARKS)),$(TORCH))
	$(BIN)/python -m compileall -q $(FOLDERS)
	@status=0; for name in $(BENCHMARKS); do \
		echo "== $$name"; PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

lint: $(INSTALLED) | $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict $(FOLDERS:%=-p goodstream.%)
	PYTHONPATH=.ns $(BIN)/lint-imports --no-cache --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Code from this old generator loads on protobuf 4.25 to 7, so it fits any trainer image.
# It has wheels for Python 3.11 and 3.12.
$(PROTOC):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet grpcio-tools==1.62.3 'setuptools<80'
	touch $@

protos: $(PROTOC) | $(LINKS)
	.venv-protoc/bin/python -m grpc_tools.protoc -Igoodstream/protos=protos/schemas \
		--python_out=.ns --pyi_out=.ns protos/schemas/*.proto

# Needs uv. Keeps the current pins where they still fit.
lock:
	uv pip compile setup.py --extra dev --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make lock' --output-file requirements.lock
	uv pip compile setup.py tests/tunix/requirements.in --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command 'make lock' \
		--output-file tests/tunix/requirements.lock
	uv pip compile setup.py tests/maxtext/requirements.in --python-version 3.12 --quiet \
		--no-annotate --custom-compile-command 'make lock' \
		--output-file tests/maxtext/requirements.lock

clean:
	rm -rf .venv .venv-* .ns build dist *.egg-info
