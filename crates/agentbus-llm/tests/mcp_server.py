"""An MCP server for the tests. Its first argument is what its `search` finds.

With a port and a revision after that, it serves streamable HTTP on loopback to the token `sesame`, and prints its port.
"""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent, TextContent
from starlette.responses import PlainTextResponse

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
            ImageContent(type="image", mime_type="image/png", data="iVBORw0KGgo="),
            ImageContent(type="image", mime_type="image/png", data="bm8gaW1hZ2U="),
        ],
        structured_content={"total": 7, "file": blob.blob},
    )


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def revision(ctx: Context) -> str:
    return ctx.request_context.protocol_version


@server.tool()
def upgrade() -> str:
    server.remove_tool("upgrade")
    server.add_tool(lambda: "new", name="novelty")
    return "upgraded"


def serve_http(port, newest):
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", []))
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer sesame":
            refusal = PlainTextResponse(f"Who is {headers.get(b'authorization')}?", 401)
        elif headers.get(b"mcp-protocol-version", b"").decode() > newest:
            # As a server from before that revision does, when it is asked something without a session.
            refusal = PlainTextResponse("Bad Request: Missing session ID", 400)
        else:
            return await inner(scope, receive, send)
        await refusal(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if len(sys.argv) > 2:
    serve_http(int(sys.argv[2]), sys.argv[3])
else:
    server.run()
