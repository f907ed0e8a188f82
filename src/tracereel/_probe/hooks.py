"""Choosing and installing the hook that reports calls."""

import sys

from tracereel._probe import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _CALLBACKS = {
        _EVENTS.PY_START: _native.on_start,
        _EVENTS.PY_RESUME: _native.on_resume,
        _EVENTS.PY_THROW: _native.on_throw,
        _EVENTS.PY_RETURN: _native.on_return,
        _EVENTS.PY_YIELD: _native.on_yield,
        _EVENTS.PY_UNWIND: _native.on_unwind,
    }
    _C_CALLBACKS = {
        _EVENTS.CALL: _native.on_c_call,
        _EVENTS.C_RETURN: _native.on_c_return,
        _EVENTS.C_RAISE: _native.on_c_return,
    }
    # The ids that are not reserved for any kind of tool come first.
    _TOOL_IDS = (4, 3, 5, 2)
    _ALL_TOOL_IDS = range(6)
    _CAN_BYPASS = hasattr(_native, "begin_bypass")
    _has_been_installed = False

    def tool_named(name: str | None) -> int | None:
        return next((i for i in _TOOL_IDS if sys.monitoring.get_tool(i) == name), None)

    def install(wanted: str, c_calls: bool) -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know if it is not the best one."""
        hook, remark = install_callbacks(_CALLBACKS | _C_CALLBACKS if c_calls else _CALLBACKS)
        may_bypass = hook != "none" and wanted == "auto" and _CAN_BYPASS and _is_the_only_tool()
        if may_bypass and _native.begin_bypass():
            return "evaluator", None
        return hook, remark

    def _is_the_only_tool() -> bool:
        """Under an evaluator, another tool would get other events than it does untraced."""
        return all(sys.monitoring.get_tool(i) in (None, "tracereel") for i in _ALL_TOOL_IDS)

    def install_callbacks(callbacks: "dict[int, Callable[..., object]]") -> tuple[str, str | None]:
        global _has_been_installed
        tool = tool_named("tracereel")  # A child of `fork` has it already.
        if tool is None:
            tool = tool_named(None)
            if tool is None:
                return "none", "other tools hold every sys.monitoring id, so no calls are recorded"
            sys.monitoring.use_tool_id(tool, "tracereel")
        if _has_been_installed:
            sys.monitoring.restart_events()  # for the code that an earlier recording left out
        _has_been_installed = True
        for event, callback in callbacks.items():
            sys.monitoring.register_callback(tool, event, callback)
        sys.monitoring.set_events(tool, sum(callbacks))
        return "monitoring", None

    def is_installed() -> bool:
        tool = tool_named("tracereel")
        return tool is not None and sys.monitoring.get_events(tool) != 0

    def remove() -> None:
        if _CAN_BYPASS:
            _native.end_bypass()
        tool = tool_named("tracereel")
        if tool is not None:
            sys.monitoring.set_events(tool, 0)
            for event in _CALLBACKS | _C_CALLBACKS:
                sys.monitoring.register_callback(tool, event, None)
            sys.monitoring.free_tool_id(tool)

else:

    def install(wanted: str, c_calls: bool) -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know if it is not the best one."""
        needs_profile = wanted != "auto" or c_calls  # An evaluator sees no built-ins.
        if not needs_profile and _native.install_evaluator():
            return "evaluator", None
        if not _native.install_profile_hook():
            return "profile", "another profiler is active, and its threads are not recorded"
        if not needs_profile:
            return "profile", "another tool evaluates frames, so the slower profile hook records"
        return "profile", None

    is_installed = _native.hook_is_installed
    remove = _native.remove_hook
