"""The one table of the libraries that give context. `watches.py` explains its notation."""

from tracereel._collector.context.watches import (
    AwaitsHttpResponse,
    ClassPlace,
    ClosesHttpCall,
    CompiledTemplate,
    DrivesGreenlet,
    FinishesJob,
    HttpCall,
    Import,
    Moment,
    OpensHttpCall,
    Place,
    Query,
    QueryEnd,
    QueryText,
    Request,
    RequestDetail,
    RequestEnd,
    RunsJob,
    SendsJob,
    StartsTask,
    StreamEnd,
    StreamStep,
    TakesJob,
    TakesRequestOn,
    TestClient,
    Watch,
)


def _wsgi(function: str, **response: str) -> Watch:
    return Request(
        function,
        method="environ[REQUEST_METHOD]",
        path="environ[PATH_INFO] | ''",
        mount="environ[SCRIPT_NAME] | ''",
        at=None,
        **response,
    )


def _asgi(function: str) -> Watch:
    return Request(function, protocol="scope[type]", method="scope[method]", path="scope[path]")


def _httpx(function: str) -> Watch:
    return HttpCall(
        function,
        method="request.method",
        scheme="request.url._uri_reference.scheme",
        host="request.url._uri_reference.host",
        port="request.url._uri_reference.port",
        path="request.url._uri_reference.path",
        status="return.status_code",
    )


def _psycopg(function: str, variable: str = "query") -> Watch:
    # A template string has `strings`, and `sql.SQL` has `_obj`.
    return Query(function, statement=f"{variable}.strings | {variable}._obj | {variable}")


LIBRARIES: dict[str, list[Watch]] = {
    "Django": [
        _wsgi(
            "django.core.handlers.wsgi:WSGIHandler.__call__",
            status="response.status_code",
            stream="response.streaming",
        ),
        StreamEnd("django.http.response:HttpResponseBase.close", key="self"),
        _wsgi("django.test.client:ClientHandler.__call__", status="response.status_code"),
        _asgi("django.core.handlers.asgi:ASGIHandler.__call__"),
        _asgi("django.test.client:AsyncClientHandler.__call__"),
        TestClient("django.test.client:Client.request"),
        TestClient("django.test.client:AsyncClient.request"),
        RequestDetail(
            "django.core.handlers.base:BaseHandler.resolve_request",
            at=Moment.RETURN,
            route="return.route",
        ),
        RequestDetail(
            "django.core.handlers.base:BaseHandler.get_response",
            at=Moment.RETURN,
            status="return.status_code",
        ),
        RequestDetail(
            "django.core.handlers.base:BaseHandler.get_response_async",
            at=Moment.RETURN,
            status="return.status_code",
        ),
        RequestDetail(
            "django.core.handlers.asgi:ASGIHandler.send_response", status="response.status_code"
        ),
        Query("django.db.backends.utils:CursorWrapper._execute", statement="sql"),
        Query("django.db.backends.utils:CursorWrapper._executemany", statement="sql"),
        Place(
            "django.template.base:Node.render_annotated",
            file="self.origin.name",
            line="self.token.lineno",
        ),
        ClassPlace("django.views.generic.base:View.dispatch", key="self"),
        TakesRequestOn(
            "django.core.handlers.exception:convert_exception_to_response.<locals>.inner"
        ),
    ],
    "Django REST framework": [
        ClassPlace("rest_framework.serializers:Serializer.to_representation", key="self"),
        ClassPlace("rest_framework.views:APIView.dispatch", key="self"),
    ],
    "Jinja2": [CompiledTemplate(key="globals[__jinja_template__]", line="globals[debug_info]")],
    "Flask": [
        _wsgi(
            "flask.app:Flask.wsgi_app",
            status="response._status_code",
            stream="response.response",
            passthrough="response.direct_passthrough",
        ),
        StreamEnd("werkzeug.wsgi:ClosingIterator.close", key="self"),
        StreamStep("werkzeug.wsgi:ClosingIterator.__next__", key="self"),
        RequestDetail(
            "flask.ctx:RequestContext.match_request",
            at=Moment.RETURN,
            route="self.request.url_rule.rule | None",
        ),
        TestClient("werkzeug.test:Client.run_wsgi_app"),
    ],
    "Starlette": [
        _asgi("starlette.applications:Starlette.__call__"),
        RequestDetail("starlette.routing:Route.handle", route="self.path"),
        RequestDetail("starlette.routing:Mount.handle", mount="self.path", route="'/{path}'"),
        RequestDetail("starlette.routing:Router.not_found", route="None"),
        RequestDetail(
            "starlette.middleware.errors:ServerErrorMiddleware.__call__.<locals>._send",
            status="message[status]",
        ),
        # The answer to an exception does not pass that function.
        RequestDetail(
            "starlette.responses:Response.__call__",
            caller="ServerErrorMiddleware.__call__",
            status="self.status_code",
        ),
        RequestEnd("starlette.background:BackgroundTask.__call__"),
        TakesRequestOn(
            "starlette.middleware.base:BaseHTTPMiddleware.__call__.<locals>.call_next.<locals>.coro"
        ),
        TakesRequestOn("starlette.middleware.exceptions:ExceptionMiddleware.__call__"),
        TakesRequestOn("starlette.routing:Router.__call__"),
        TakesRequestOn("starlette.routing:request_response.<locals>.app"),
    ],
    "FastAPI": [
        RequestDetail(
            "fastapi.routing:APIRoute.handle",
            route="scope[fastapi][effective_route_context].path | self.path",
        ),
        TakesRequestOn("fastapi.routing:get_request_handler.<locals>.app"),
    ],
    "aiohttp": [
        Request(
            "aiohttp.web_protocol:RequestHandler._handle_request",
            method="request._method",
            path="request._rel_url._path | request._rel_url._val.path",
            status="resp._status",
        ),
        RequestDetail(
            "aiohttp.web_urldispatcher:UrlMappingMatchInfo.freeze",
            route="self._route._resource._formatter | self._route._resource._path"
            " | self._route._resource._prefix",
        ),
        RequestEnd(
            "aiohttp.web_ws:WebSocketResponse.prepare", at=Moment.RETURN, status="self._status"
        ),
        HttpCall(
            "aiohttp.client:ClientSession._request.<locals>._connect_and_send_request",
            method="req.method",
            scheme="req.url._scheme",
            host="req.url._netloc",
            path="req.url._path",
            status="return.status",
        ),
        # Before 3.12 there is only the wait for the response. An older yarl's URL has `_val`.
        HttpCall(
            "aiohttp.client_reqrep:ClientResponse.start",
            method="self.method",
            scheme="self._url._scheme | self._url._val.scheme",
            host="self._url._netloc | self._url._val.netloc",
            path="self._url._path | self._url._val.path",
            status="self.status",
        ),
    ],
    "SQLAlchemy": [
        Query("sqlalchemy.engine.default:DefaultDialect.do_execute", statement="statement"),
        Query("sqlalchemy.engine.default:DefaultDialect.do_executemany", statement="statement"),
        Query(
            "sqlalchemy.engine.default:DefaultDialect.do_execute_no_params", statement="statement"
        ),
        Query(
            "sqlalchemy.dialects.postgresql.psycopg2:PGDialect_psycopg2.do_executemany",
            statement="statement",
        ),
        Query(
            "sqlalchemy.dialects.mysql.mysqldb:MySQLDialect_mysqldb.do_executemany",
            statement="statement",
        ),
        DrivesGreenlet("sqlalchemy.util.concurrency:greenlet_spawn"),
        DrivesGreenlet("sqlalchemy.util._concurrency_py3k:greenlet_spawn"),  # before 2.1
    ],
    "psycopg": [
        _psycopg("psycopg.cursor:Cursor.execute"),
        _psycopg("psycopg.cursor:Cursor.executemany"),
        _psycopg("psycopg.cursor:Cursor.stream"),
        _psycopg("psycopg.cursor:Cursor.copy", "statement"),
        _psycopg("psycopg.cursor_async:AsyncCursor.execute"),
        _psycopg("psycopg.cursor_async:AsyncCursor.executemany"),
        _psycopg("psycopg.cursor_async:AsyncCursor.stream"),
        _psycopg("psycopg.cursor_async:AsyncCursor.copy", "statement"),
        _psycopg("psycopg._server_cursor:ServerCursor.execute"),
        _psycopg("psycopg._server_cursor_async:AsyncServerCursor.execute"),
        _psycopg("psycopg.server_cursor:ServerCursor.execute"),  # in older versions
        _psycopg("psycopg.server_cursor:AsyncServerCursor.execute"),
        # A named cursor's statement runs only when its rows are fetched.
        Query("psycopg._server_cursor_base:ServerCursorMixin._fetch_gen", statement="'FETCH'"),
        Query("psycopg.server_cursor:ServerCursorMixin._fetch_gen", statement="'FETCH'"),
        QueryEnd("psycopg._cursor_base:BaseCursor._stream_fetchone_gen"),
        QueryText("psycopg.sql:Composed.as_bytes", statement="return"),
    ],
    "asyncpg": [
        Query("asyncpg.connection:Connection.execute", statement="query"),
        Query("asyncpg.connection:Connection._execute", statement="query"),
        Query("asyncpg.connection:Connection._executemany", statement="query"),
        Query("asyncpg.connection:Connection._copy_in", statement="copy_stmt"),
        Query("asyncpg.connection:Connection._copy_out", statement="copy_stmt"),
        Query("asyncpg.prepared_stmt:PreparedStatement.__do_execute", statement="self._query"),
        Query("asyncpg.cursor:BaseCursor._bind", statement="self._query"),
        Query("asyncpg.cursor:BaseCursor._bind_exec", statement="self._query"),
        Query("asyncpg.cursor:BaseCursor._exec", statement="'FETCH'"),
    ],
    "http.client": [
        OpensHttpCall(
            "http.client:HTTPConnection.putrequest",
            key="self",
            method="method",
            scheme="self.default_port",
            host="self._tunnel_host | self.host | self._dns_host",
            port="self._tunnel_port | self.port",
            path="url",
        ),
        AwaitsHttpResponse(
            "http.client:HTTPConnection.getresponse", key="self", status="return.status"
        ),
        ClosesHttpCall("http.client:HTTPConnection.close", key="self"),
        ClosesHttpCall("http.client:HTTPConnection.putheader", key="self", at=Moment.RAISE),
        ClosesHttpCall("http.client:HTTPConnection.send", key="self", at=Moment.RAISE),
        ClosesHttpCall("http.client:HTTPConnection.endheaders", key="self", at=Moment.RAISE),
        ClosesHttpCall("http.client:HTTPConnection.request", key="self", at=Moment.RAISE),
    ],
    # It uses http.client, but makes its TLS connections before that hears of the call.
    "urllib3": [
        HttpCall(
            "urllib3.connectionpool:HTTPConnectionPool._make_request",
            method="method",
            scheme="self.scheme",
            host="self.host",
            port="self.port",
            path="url",
            status="return.status",
        ),
    ],
    "httpx": [
        _httpx("httpx._client:Client._send_single_request"),
        _httpx("httpx._client:AsyncClient._send_single_request"),
    ],
    "concurrent.futures": [
        SendsJob("concurrent.futures.thread:_WorkItem.__init__", key="self"),
        RunsJob("concurrent.futures.thread:_WorkItem.run", key="self"),
    ],
    "asgiref": [
        SendsJob("asgiref.current_thread_executor:_WorkItem.__init__", key="self"),
        RunsJob("asgiref.current_thread_executor:_WorkItem.run", key="self"),
    ],
    "anyio": [
        SendsJob(
            "queue:Queue.put_nowait",
            # From anyio 4.17, before that, and in anyio 3.
            caller="WorkerThreadPool.submit | AsyncIOBackend.run_sync_in_worker_thread"
            " | run_sync_in_worker_thread",
            key="item",
        ),
        TakesJob("queue:Queue.get", caller="WorkerThread.run", key="return"),
        FinishesJob(
            "asyncio.base_events:BaseEventLoop.call_soon_threadsafe", caller="WorkerThread.run"
        ),
        FinishesJob("queue:Queue.task_done", caller="WorkerThread.run"),  # under uvloop
    ],
    "asyncio": [
        StartsTask("asyncio.tasks:create_task", key="coro"),
        StartsTask("asyncio.tasks:ensure_future", key="coro_or_future"),
        StartsTask("asyncio.tasks:_ensure_future", key="coro_or_future"),  # Python 3.11
        StartsTask("asyncio.taskgroups:TaskGroup.create_task", key="coro"),
        StartsTask("asyncio.runners:Runner.run", key="coro"),
    ],
    "importlib": [
        Import("_frozen_importlib:_find_and_load", module="name"),
        # Importing `importlib` renames that module.
        Import("importlib._bootstrap:_find_and_load", module="name"),
    ],
}


def watches_for_probe() -> tuple[object, ...]:
    return tuple(watch.for_probe() for watches in LIBRARIES.values() for watch in watches)
