"""`in_process.py PEER FILE THREADS WARM_UP_SECONDS SECONDS` prints the requests a second of LangGraph or DBOS.

DBOS also takes a PostgreSQL URL in place of FILE. Each thread makes the requests of its share of the callers, in turn.
"""

# These packages are installed only for this benchmark.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import itertools
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypedDict

CALLERS = 256

# Adds 1 to a caller's counter, given the caller and the request's key, and gives the new total.
Add = Callable[[int, int], int]


def sync_every_commit(connection: sqlite3.Connection, _: object = None) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")


def check_synced(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA synchronous").fetchone() != (2,):
        raise RuntimeError("synchronous is not FULL")


class Tally(TypedDict, total=False):
    n: int
    total: int


@contextmanager
def langgraph(file: str) -> Iterator[Add]:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph

    def node(state: Tally) -> Tally:
        return {"total": state.get("total", 0) + state["n"]}

    # LangGraph has no idempotency keys, so it is spared that work.
    def add(caller: int, _: int) -> int:
        return int(graph.invoke({"n": 1}, {"configurable": {"thread_id": str(caller)}}, durability="sync")["total"])

    with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        sync_every_commit(connection)
        graph = StateGraph(Tally).add_node(node).add_edge(START, "node").compile(SqliteSaver(connection))
        yield add
        check_synced(connection)


@contextmanager
def dbos(file: str) -> Iterator[Add]:
    from dbos import DBOS, SetWorkflowID, SQLAlchemyDatasource
    from sqlalchemy import Engine, event, text

    is_sqlite = not file.startswith("postgres://")
    if is_sqlite:
        # DBOS opens its own connections, and by default they use the slower rollback journal.
        event.listen(Engine, "connect", sync_every_commit)
    url = f"sqlite:///{file}" if is_sqlite else file.replace("postgres://", "postgresql+psycopg://")
    DBOS(config={"name": "tally", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    source = SQLAlchemyDatasource.create(url)
    with source.engine.begin() as connection:
        connection.execute(text("CREATE TABLE tallies (caller INTEGER PRIMARY KEY, total INTEGER)"))
    upsert = text(
        "INSERT INTO tallies VALUES (:caller, 1) "
        "ON CONFLICT (caller) DO UPDATE SET total = tallies.total + 1 RETURNING total"
    )

    @source.transaction()
    def step(caller: int) -> int:
        return int(source.sql_session().execute(upsert, {"caller": caller}).scalar_one())

    @DBOS.workflow()
    def workflow(caller: int) -> int:
        return int(step(caller))

    def add(caller: int, key: int) -> int:
        with SetWorkflowID(f"{caller}/{key}"):
            return int(workflow(caller))

    DBOS.launch()
    try:
        yield add
        if add(0, 1) != 1:
            raise RuntimeError("a key that was used before did not get its first reply again")
        if is_sqlite:
            with source.engine.connect() as connection:
                check_synced(connection.connection.driver_connection)
    finally:
        DBOS.destroy()


def rate(add: Add, threads: int, warm_up: float, seconds: float) -> float:
    start = time.monotonic() + warm_up
    end = start + seconds

    def run(thread: int) -> int:
        replies = 0
        for total in itertools.count(1):
            for caller in range(thread, CALLERS, threads):
                if (reply := add(caller, total)) != total:
                    raise RuntimeError(f"counter {caller} should be {total}, but is {reply}")
                now = time.monotonic()
                if now >= end:
                    return replies
                replies += now >= start
        raise AssertionError

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(run, range(threads))) / seconds


def main() -> None:
    peer, file, threads, warm_up, seconds = sys.argv[1:]
    with {"LangGraph": langgraph, "DBOS": dbos}[peer](file) as add:
        print(rate(add, int(threads), float(warm_up), float(seconds)))


if __name__ == "__main__":
    main()
