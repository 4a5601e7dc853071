# Variables come from the command line alone, and reach ovpnlab as text: neither Make nor a
# shell expands them. lab/cli/make.py turns them into flags.

.DEFAULT_GOAL := help
.NOTPARALLEL:
MAKEFLAGS += --no-builtin-rules --no-print-directory
MAKEOVERRIDES :=

override given := $(foreach v,$(.VARIABLES),$(if $(filter command,$(origin $v)),$v))
$(foreach v,$(given),$(eval unexport $v)$(eval override export OVPNLAB_MAKE_$v := $$(value $v)))
override export OVPNLAB_MAKE := $(given)

override bin := .venv/bin
override commands := compare matrix report speed negotiate advise capacity nightly doctor image provision clean

.PHONY: help setup scenario $(commands) test-fast test test-guests test-systems lint bench names reference lock dev

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile
	@echo 'A flag such as --tun-mtu 9000 is TUN_MTU=9000 here. docs/scenarios.md lists the keys.'

setup: ## Install what is missing: system packages, and .venv/bin/ovpnlab
	@sh requirements/install.sh run

scenario: ## Measure one tunnel: make scenario CIPHER=chacha20-poly1305
compare: ## Compare set-ups: make compare VARY=proto=udp,tcp
matrix: ## Measure many scenarios: make matrix STUDY=ciphers
report: ## Rebuild or merge reports: make report DIRS='results/a;results/b'
speed: ## Benchmark the ciphers alone: make speed CPU=host,noaes
negotiate: ## Show which client gets which cipher
advise: ## Measure what would speed a config up: make advise CONFIG=client.ovpn
capacity: ## Measure how many users a server carries: make capacity USERS=500 USER_MBPS=4
nightly: ## Run a study unattended: make nightly INVENTORY=inventory.toml
doctor: ## Say what this machine can and cannot do
image: ## Build guest images: make image ARCH=aarch64
provision: ## Prepare a runner: make provision HOST=pi@pi4.lan
clean: ## Empty the lab's cache; results stay

scenario $(commands): setup
	@exec $(bin)/python -m lab.cli.make $(patsubst scenario,run,$@)

dev: setup
	@sh requirements/install.sh dev

test-fast: dev ## Run the tests of all that decides, on recorded output; needs no root
	@$(bin)/pytest -m 'not live and not guests and not sweep and not systems'

test: dev ## Run those, and the tests on real tunnels
	@sh .ci/tools.sh
	@sh .ci/pytest.sh -m 'not guests and not sweep and not systems and not whole_machine' \
		-n "$$(($$(nproc) > 1 ? 2 : 0))" --dist loadfile
	@sh .ci/pytest.sh -m whole_machine

test-guests: dev ## Run the tests that boot QEMU and Vagrant guests
	@sh .ci/tools.sh guests
	@sh .ci/pytest.sh -m guests -n 2 --dist loadgroup

test-systems: dev ## Follow the README on other distributions and Pythons; ONLY=NAME,NAME picks some
	@sh .ci/pytest.sh -m systems -k "$$(echo "$$OVPNLAB_MAKE_ONLY" | sed 's/,/ or /g')"

lint: dev ## Run ruff, mypy and import-linter
	@$(bin)/ruff check .
	@$(bin)/ruff format --check .
	@$(bin)/mypy
	@$(bin)/lint-imports --no-cache

bench: dev ## Check the lab against its own targets; ONLY=NAME,NAME picks some
	@exec $(bin)/python -m bench

names: setup ## Make the tables again that name a stripped OpenVPN's functions
	@exec $(bin)/python -m lab.setup.name_tables

reference: setup ## Write docs/reference.md and docs/result.schema.json again, from the code
	@$(bin)/python -m lab.cli.reference >docs/reference.md
	@$(bin)/python -m analysis.formats.schema >docs/result.schema.json

override compile := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-annotate --custom-compile-command 'make lock'

lock: ## Lock the Python versions again; needs uv
	$(compile) pyproject.toml --group build -o requirements/run.txt
	$(compile) --group dev -c requirements/run.txt -o requirements/dev.txt
