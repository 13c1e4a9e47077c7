"""An MCP server for the tests. Its one argument is what its `search` finds."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, TextContent

server = MCPServer("test")


@server.tool()
def search() -> str:
    return sys.argv[1]


@server.tool()
def report() -> CallToolResult:
    blob = BlobResourceContents(uri="file:///a.pdf", mime_type="application/pdf", blob="JVBERi0xLjQ=")
    return CallToolResult(
        content=[
            TextContent(type="text", text="The figures are provisional."),
            EmbeddedResource(type="resource", resource=blob),
        ],
        structured_content={"total": 7, "file": blob.blob},
    )


@server.tool()
def crash() -> str:
    os._exit(1)


server.run()
