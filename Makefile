PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test neo4j

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

demo: install
	$(BIN)/travelrec demo

# mypy reads the package as it is installed, with ingest/ and dashboard/ inside it.
test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R travelrec build/typed/ && cp -R ingest dashboard build/typed/travelrec/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p travelrec
	$(BIN)/python -m compileall -q travelrec ingest dashboard
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

neo4j: install
	$(BIN)/python -m travelrec.stores.neo4j.local_server
