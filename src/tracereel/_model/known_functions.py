"""The functions of libraries that wait, or that run others' work.

Each is "module:function". A built-in function, as `--c-calls` records it, has no module.
"""


def _functions(**by_module: str) -> frozenset[str]:
    """From words such as concurrent__futures="wait", where `__` stands for a dot."""
    return frozenset(
        f"{module.replace('__', '.')}:{function}"
        for module, functions in by_module.items()
        for function in functions.split()
    )


#: They wait until another thread or process has done something. The work is found there.
WAIT_FOR_OTHERS = _functions(
    threading="Condition.wait Condition.wait_for Event.wait Barrier.wait Semaphore.acquire"
    " Thread.join Thread._wait_for_tstate_lock _shutdown",
    queue="Queue.get Queue.put Queue.join",
    concurrent__futures___base="Future.result Future.exception as_completed wait"
    " Executor.__exit__ Executor.map.<locals>.result_iterator",
    concurrent__futures__thread="ThreadPoolExecutor.shutdown",
    concurrent__futures__process="ProcessPoolExecutor.shutdown _chain_from_iterable_of_lists",
    multiprocessing__connection="wait Connection._recv _ConnectionBase.recv _ConnectionBase.poll",
    multiprocessing__pool="Pool.map Pool.starmap Pool.apply Pool.join ApplyResult.get"
    " ApplyResult.wait IMapIterator.next",
    multiprocessing__popen_fork="Popen.poll",
    multiprocessing__process="BaseProcess.join",
    multiprocessing__queues="Queue.get SimpleQueue.get JoinableQueue.join",
    multiprocessing__synchronize="SemLock.__enter__ Condition.wait Event.wait",
    socket="socket.accept",
    socketserver="BaseServer.shutdown",
) | {":SimpleQueue.get", ":lock.acquire"}

#: With these, a server waits for its next piece of work.
WAIT_FOR_WORK = _functions(
    selectors="SelectSelector.select _PollLikeSelector.select EpollSelector.select"
    " KqueueSelector.select",
    gevent___socket3="socket.accept",
    gevent__selectors="GeventSelector.select",
    gunicorn__arbiter="Arbiter.sleep Arbiter.wait_for_signals",
    gunicorn__workers__sync="SyncWorker.wait",
) | {":select.select"}

#: All that wait. Each is idle time, unless own code is waiting for it.
WAIT = (
    WAIT_FOR_OTHERS
    | WAIT_FOR_WORK
    | _functions(socket="SocketIO.readinto", subprocess="Popen._try_wait")
    | _functions(
        gevent__hub="sleep", gevent___socketcommon="SocketMixin.recv SocketMixin.recv_into"
    )
    | {":time.sleep"}
)

#: They serve whatever work comes. Own code that called one has no work of its own going on.
SERVE = _functions(
    asyncio__base_events="BaseEventLoop.run_forever BaseEventLoop.run_until_complete"
    " BaseEventLoop._run_once",
    socketserver="BaseServer.serve_forever",
    django__utils__autoreload="restart_with_reloader",
    werkzeug___reloader="ReloaderLoop.restart_with_reloader",
    gunicorn__arbiter="Arbiter.run",
    gunicorn__workers__base="Worker.init_process",
    multiprocessing__process="BaseProcess._bootstrap",
    uvicorn__supervisors__basereload="BaseReload.run",
    uvicorn__supervisors__multiprocess="Multiprocess.run",
)

#: With an event loop in C, such as uvloop's, each call that one of these makes is a step.
RUN_EVENT_LOOP = _functions(asyncio__runners="Runner.run", aiohttp__web="run_app")

#: They serve too, and wait in C code: between their calls, the thread is idle.
SERVE_AND_WAIT = RUN_EVENT_LOOP | _functions(
    concurrent__futures__thread="_worker",
    django__utils__autoreload="StatReloader.tick",
    gevent__hub="Hub.run",
    gunicorn__arbiter="Arbiter.stop Arbiter.spawn_workers",
    waitress__wasyncore="poll poll2",
    werkzeug___reloader="ReloaderLoop.run",
)

#: They serve, but what they run may be a consumer or a timer, which waits for ever.
RUN_IN_THE_BACKGROUND = _functions(
    concurrent__futures__thread="_worker", multiprocessing__process="BaseProcess._bootstrap"
)

#: A framework's one call for each request.
HANDLE_A_REQUEST = _functions(
    aiohttp__web_protocol="RequestHandler._handle_request",
    django__core__handlers__asgi="ASGIHandler.__call__",
    django__core__handlers__wsgi="WSGIHandler.__call__",
    flask__app="Flask.wsgi_app",
    starlette__applications="Starlette.__call__",
)

#: A client waits for whatever own code runs under one of these.
SERVE_A_REQUEST = HANDLE_A_REQUEST | _functions(
    asgiref__sync="SyncToAsync.thread_handler",
    anyio___backends___asyncio="WorkerThread.run",
    gunicorn__workers__base_async="AsyncWorker.handle_request",
    gunicorn__workers__gthread="ThreadWorker.handle_request",
    gunicorn__workers__sync="SyncWorker.handle_request",
    http__server="BaseHTTPRequestHandler.handle_one_request",
    waitress__task="WSGITask.execute",
    wsgiref__handlers="BaseHandler.run",
)

#: A middleware hands its request back to the framework with these. What follows is not its doing.
HAND_ON = _functions(
    django__core__handlers__exception="convert_exception_to_response.<locals>.inner",
    flask__app="Flask.wsgi_app Flask.__call__",
    starlette__middleware__exceptions="ExceptionMiddleware.__call__",
)

#: They run what the user has declared, such as a template, and so show even outside own code.
RUN_DECLARATIONS = _functions(
    django__template__response="SimpleTemplateResponse.render",
    rest_framework__serializers="Serializer.data ListSerializer.data",
)

#: One function stands in for many here, and its last call says for which.
FORWARD = _functions(
    django__db__models__manager="BaseManager._get_queryset_methods.<locals>.create_method"
    ".<locals>.manager_method"
)

#: One step of asyncio's own event loop.
LOOP_STEP = "asyncio.events:Handle._run"
IMPORT = "importlib._bootstrap:_find_and_load"
