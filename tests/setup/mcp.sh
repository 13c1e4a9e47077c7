# Sourced by tests/run. Installs a real MCP server and the Python SDK, and names them in two variables.

tests/setup/venv "$target/mcp-venv" tests/setup/mcp.txt
export AGENTBUS_TEST_MCP_SERVER=$target/mcp-venv/bin/mcp-server-time
export AGENTBUS_TEST_MCP_PYTHON=$target/mcp-venv/bin/python
