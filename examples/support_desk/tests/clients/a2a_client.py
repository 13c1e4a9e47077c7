"""Drives the desk at the given URL with A2A's own SDK."""

import asyncio
import sys

import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.types import CancelTaskRequest, GetTaskRequest, Role, SendMessageRequest, SubscribeToTaskRequest, TaskState
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

DESK = sys.argv[1]
COUNT = " ".join(str(n) for n in range(1, 101))


def request(text, task=None, context=None, role=Role.ROLE_USER):
    return SendMessageRequest(message=new_text_message(text, role=role, task_id=task, context_id=context))


async def collect(events):
    return [event async for event in events]


def answer_in(events):
    text = ""
    for event in events:
        if event.HasField("task") and event.task.artifacts:
            text = get_artifact_text(event.task.artifacts[0], "")
        elif event.HasField("artifact_update"):
            update = event.artifact_update
            text = (text if update.append else "") + get_artifact_text(update.artifact, "")
    return text


def status_in(events):
    return events[-1].task.status if events[-1].HasField("task") else events[-1].status_update.status


async def fails(error, call):
    try:
        await call
    except error:
        return
    raise AssertionError(f"there was no {error.__name__}")


async def main():
    blocking = await create_client(DESK, ClientConfig(streaming=False))
    streaming = await create_client(DESK)

    # A context is a conversation, and a message id is handled once.
    hello = request("Hello")
    [first] = await collect(blocking.send_message(hello))
    assert first.task.status.state == TaskState.TASK_STATE_COMPLETED
    assert await collect(blocking.send_message(hello)) == [first]
    again = await collect(streaming.send_message(request("Again", context=first.task.context_id)))
    assert [answer_in([first]), answer_in(again)] == ["That is message 1 from you.", "That is message 2 from you."]
    assert await blocking.get_task(GetTaskRequest(id=first.task.id)) == first.task

    # A client that leaves subscribes again.
    events, seen = streaming.send_message(request("count 100")), []
    while "5" not in answer_in(seen):
        seen.append(await anext(events))
    await events.aclose()
    rest = await collect(streaming.subscribe(SubscribeToTaskRequest(id=seen[0].task.id)))
    assert answer_in(rest) == COUNT and len(rest) > 10
    assert status_in(rest).state == TaskState.TASK_STATE_COMPLETED

    for client, verdict, result in [(blocking, "Yes.", '"cancelled":7'), (streaming, "no", "refused")]:
        asked = await collect(client.send_message(request("cancel 7")))
        task, status = asked[0].task, status_in(asked)
        assert status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        assert "cancel_order" in get_message_text(status.message)
        assert (await client.get_task(GetTaskRequest(id=task.id))).status == status
        await fails(InvalidParamsError, collect(client.send_message(request("perhaps", task.id))))
        assert result in answer_in(await collect(client.send_message(request(verdict, task.id, task.context_id))))

    # A refund is not the caller's to approve, and a cancel withdraws it.
    events = streaming.send_message(request("refund 500"))
    task = (await anext(events)).task
    async with httpx.AsyncClient() as http:
        while not (await blocking.get_task(GetTaskRequest(id=task.id))).status.HasField("message"):
            await asyncio.sleep(0.01)
        await fails(UnsupportedOperationError, collect(blocking.send_message(request("yes", task.id))))
        assert (await blocking.cancel_task(CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
        assert status_in(await collect(events)).state == TaskState.TASK_STATE_CANCELED
        assert (await http.get(f"{DESK}/approvals")).json()["approvals"] == []

    await fails(TaskNotCancelableError, blocking.cancel_task(CancelTaskRequest(id=first.task.id)))
    await fails(TaskNotFoundError, blocking.get_task(GetTaskRequest(id="no.such")))
    await fails(InvalidParamsError, collect(blocking.send_message(request("I say", role=Role.ROLE_AGENT))))


asyncio.run(main())
