PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest

.PHONY: demo test test-lowest lint

demo: .venv/.product
	$(BIN)/rulemill learn recipes/data/credit_g.csv --target class --positive bad \
		--form points --max-rules 6

test: .venv/.test
	$(BIN)/pytest -q -n auto $(if $(SLOW),,-m "not slow")

test-lowest: $(LOWEST)/.test
	$(LOWEST)/bin/pytest -q -n auto

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

# An extra of pyproject.toml, such as .venv/.bench
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[$*]"
	touch $@

# Each "name>=X" or "name>=X,<Y" of pyproject.toml is installed as exactly X.
$(LOWEST)/.test: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[][A-Za-z0-9_.,-]+>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install -q -c $(LOWEST)/floors.txt -e ".[dask,test]"
	touch $@
