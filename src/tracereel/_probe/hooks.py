"""Choosing and installing the hook that reports calls."""

import sys

from tracereel._probe import _native

if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _CALLBACKS = {
        _EVENTS.PY_START: _native.on_call,
        _EVENTS.PY_RESUME: _native.on_call,
        _EVENTS.PY_THROW: _native.on_call,
        _EVENTS.PY_RETURN: _native.on_return,
        _EVENTS.PY_YIELD: _native.on_return,
        _EVENTS.PY_UNWIND: _native.on_return,
    }
    # The ids that no kind of tool has a claim to come first.
    _TOOL_IDS = (4, 3, 5, 2)

    def _own_tool() -> int | None:
        return next((i for i in _TOOL_IDS if sys.monitoring.get_tool(i) == "tracereel"), None)

    def install(wanted: str) -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know if it is not the best one."""
        tool = next((i for i in _TOOL_IDS if sys.monitoring.get_tool(i) is None), None)
        if tool is None:
            return "none", "other tools hold every sys.monitoring id, so only marks are recorded"
        sys.monitoring.use_tool_id(tool, "tracereel")
        for event, callback in _CALLBACKS.items():
            sys.monitoring.register_callback(tool, event, callback)
        sys.monitoring.set_events(tool, sum(_CALLBACKS))
        return "monitoring", None

    def is_installed() -> bool:
        tool = _own_tool()
        return tool is not None and sys.monitoring.get_events(tool) != 0

    def remove() -> None:
        tool = _own_tool()
        if tool is not None:
            sys.monitoring.set_events(tool, 0)
            for event in _CALLBACKS:
                sys.monitoring.register_callback(tool, event, None)
            sys.monitoring.free_tool_id(tool)

else:

    def install(wanted: str) -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know if it is not the best one."""
        if wanted != "profile" and _native.install_evaluator():
            return "evaluator", None
        if not _native.install_profile_hook():
            return "profile", "another profiler is active, and its threads are not recorded"
        if wanted != "profile":
            return "profile", "another tool evaluates frames, so the slower profile hook records"
        return "profile", None

    is_installed = _native.hook_is_installed
    remove = _native.remove_hook
