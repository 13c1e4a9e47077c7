"""An agent on A2A's own SDK. It serves on loopback, and prints its port."""

import asyncio
import socket

import uvicorn
from a2a.helpers import get_raw_parts, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette


class Forecaster(AgentExecutor):
    def __init__(self):
        self.questions = {}

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "ping":
            await event_queue.enqueue_event(new_text_message("pong"))
            return
        task = context.current_task
        if task is None:
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        number = self.questions[task.context_id] = self.questions.get(task.context_id, 0) + 1
        if text == "weather":
            await updater.requires_input(updater.new_agent_message([new_text_part("Where?")]))
        elif text == "fail":
            await updater.failed(updater.new_agent_message([new_text_part("The barometer is broken")]))
        else:
            await updater.start_work()
            if text == "wait":
                print("waiting", flush=True)
                await asyncio.Event().wait()
            files = len(get_raw_parts(context.message.parts))
            await updater.add_artifact([new_text_part("Rain in ")], artifact_id="a")
            await updater.add_artifact([new_text_part(f"{text} ({number}, {files})")], artifact_id="a", append=True)
            await updater.complete()

    async def cancel(self, context, event_queue):
        print("cancelled", flush=True)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
interface = AgentInterface(url=f"http://127.0.0.1:{port}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
card = AgentCard(name="forecaster", supported_interfaces=[interface], capabilities=AgentCapabilities(streaming=True))
handler = DefaultRequestHandler(Forecaster(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
print(port, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
