# PYTHON is the interpreter whose packages, torch above all, the environment reuses.
PYTHON ?= python3
VENV ?= .venv
SET_UP = $(PYTHON) scripts/set_up.py $(VENV)
RUN = $(VENV)/bin/python -m
IDLE_GPU_TESTS = tests/kernelwatch/gate/test_on_idle_gpu.py

.PHONY: bench test test-slow lint peers

bench:
	@$(SET_UP)
	@$(RUN) kernelwatch.project.config
	@# Exit code 2 means that some cases failed: the others are still worth publishing.
	@$(RUN) asv run; status=$$?; \
	if [ $$status -ne 0 ] && [ $$status -ne 2 ]; then exit $$status; fi; \
	$(RUN) asv publish || exit; \
	echo "The site is in $(CURDIR)/.asv/html. Serve it with: $(VENV)/bin/asv preview"; \
	exit $$status

test:
	@$(SET_UP) test
	@# Under PYTHONDONTWRITEBYTECODE, each of the tests' many processes would compile these anew.
	@$(RUN) compileall -q src
	$(RUN) pytest --numprocesses=auto --maxprocesses=8 --ignore=$(IDLE_GPU_TESTS) -m "not slow"
	$(RUN) pytest $(IDLE_GPU_TESTS)

test-slow:
	@$(SET_UP) test
	$(RUN) pytest --numprocesses=auto --maxprocesses=8 -m slow

lint:
	@$(SET_UP) lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(VENV)/bin/lint-imports --no-cache --no-logo

peers:
	@$(SET_UP) peers
