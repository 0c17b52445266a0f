BIN := .venv/bin

.PHONY: eval test bench lint setup clean

eval: setup
	$(BIN)/pytest cases/ -n 4 $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

bench: .venv/dev-ready
	$(BIN)/python benchmarks/compare.py $(ARGS)

lint: .venv/dev-ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt scripts/setup.sh
	bash scripts/setup.sh
	@touch $@

.venv/dev-ready: .venv/ready
	bash scripts/setup.sh dev
	@touch $@

clean:
	rm -rf .venv
