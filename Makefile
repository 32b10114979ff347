PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint study figures bench test-lowest

demo: $(READY)
	$(BIN)/python examples/quickstart.py
	$(BIN)/python examples/solar.py
	$(BIN)/python examples/forecast.py

# One thread for each process, as the processes already fill the cores.
test: $(READY)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy convfor

study: $(READY)
	$(BIN)/python examples/contamination.py
	$(BIN)/python examples/paper.py

figures: $(READY)
	$(BIN)/python examples/figures.py --output docs/figures
	$(BIN)/python examples/solar.py
	cp output/solar.png output/flags.png docs/figures

# DATA is the folder of the real data sets; rows that need them are left out without it.
bench: $(READY)
	for name in accuracy contaminated outliers faults dropouts speed losses tuning paths counts \
		calibration distribution logs subjects studies effects workers; do \
		$(BIN)/python benchmarks/$$name.py --write $(if $(DATA),--data $(DATA)) || exit; done

# The tests, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(READY)
	$(PYTHON) -m venv --clear build/lowest
	$(BIN)/python -c "import re; print(*(f'{n}=={v}' for n, v in re.findall(r'\"([a-z-]+)>=([0-9.]+)\"', \
		open('pyproject.toml').read().split('[project]')[1])), sep='\n')" > build/lowest.txt
	build/lowest/bin/pip install -q -c build/lowest.txt -e ".[test]"
	build/lowest/bin/python -m pytest -q -n auto

# --clear, because venv would keep the interpreter of an earlier try that failed.
$(READY): pyproject.toml
	@$(PYTHON) -c "import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		'convfor needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12')"
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
