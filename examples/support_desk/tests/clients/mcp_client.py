"""Calls the desk's tools with MCP's own client: at the given URL, and over stdio from the given program."""

import asyncio
import sys
import tempfile

from mcp import Client, StdioServerParameters, stdio_client


async def check(client, thread):
    assert [tool.name for tool in (await client.list_tools()).tools] == ["clerk", "opening_hours"]
    assert (await client.call_tool("opening_hours", {})).content[0].text.startswith("Monday")
    progress = []

    async def note(done, *_):
        progress.append(done)

    for number in [1, 2]:
        answer = await client.call_tool("clerk", {"message": "Hello", "thread": thread}, progress_callback=note)
        assert answer.content[0].text == f"That is message {number} from you.", answer
    assert progress
    assert "refused" in (await client.call_tool("clerk", {"message": "cancel 7"})).content[0].text
    wrong = await client.call_tool("clerk", {"text": "Hello"})
    assert wrong.is_error and "message" in wrong.content[0].text


async def main():
    for mode in ["auto", "legacy"]:
        async with Client(f"{sys.argv[1]}/mcp", mode=mode) as client:
            await check(client, mode)
        with tempfile.TemporaryDirectory() as folder:
            program = StdioServerParameters(command=sys.argv[2], args=["--stdio"], cwd=folder)
            async with Client(stdio_client(program), mode=mode) as client:
                await check(client, mode)


asyncio.run(main())
