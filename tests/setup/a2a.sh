# Sourced by tests/run. Installs A2A's own SDK, and names its Python in AGENTBUS_TEST_A2A_PYTHON.

tests/setup/venv "$target/a2a-venv" tests/setup/a2a.txt
export AGENTBUS_TEST_A2A_PYTHON=$target/a2a-venv/bin/python
