"""Installing the hook of `--budget`, under which muted code costs nothing."""

import sys

from tracereel._probe import _native, hooks

if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    # The numbers are those of `Moment` and `Listener` in the native code.
    _LOCAL_MOMENTS = {
        _EVENTS.PY_START: 0,
        _EVENTS.PY_RESUME: 1,
        _EVENTS.PY_YIELD: 2,
        _EVENTS.PY_RETURN: 3,
    }
    _GLOBAL_MOMENTS = {_EVENTS.PY_THROW: 1, _EVENTS.PY_UNWIND: 4}
    _FIRST_TOOL, _SECOND_TOOL, _CANNOT_DISABLE = range(3)
    _SECOND_NAME = "tracereel budget"

    def install() -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know about it."""
        make = _native.mutable_callback
        callbacks = {event: make(moment, _FIRST_TOOL) for event, moment in _LOCAL_MOMENTS.items()}
        for event, moment in _GLOBAL_MOMENTS.items():
            callbacks[event] = make(moment, _CANNOT_DISABLE)
        hook, remark = hooks.install_callbacks(callbacks)
        if hook == "none" or hooks.tool_named(_SECOND_NAME) is not None:
            return hook, remark  # A child of `fork` has both tools already.
        tool = hooks.tool_named(None)
        if tool is None:
            return hook, "other tools hold the sys.monitoring ids, so muted functions stay muted"
        sys.monitoring.use_tool_id(tool, _SECOND_NAME)
        for event, moment in _LOCAL_MOMENTS.items():
            sys.monitoring.register_callback(tool, event, make(moment, _SECOND_TOOL))
        _native.set_second_tool(tool, sum(_LOCAL_MOMENTS))
        return hook, remark

    def remove() -> None:
        """Undo what `hooks.remove` does not, if anything."""
        tool = hooks.tool_named(_SECOND_NAME)
        if tool is not None:
            _native.set_second_tool(-1, 0)
            for event in _LOCAL_MOMENTS:
                sys.monitoring.register_callback(tool, event, None)
            sys.monitoring.free_tool_id(tool)

else:

    def install() -> tuple[str, str | None]:
        """Return the hook's name, and what the user should know about it."""
        if hasattr(sys, "gettotalrefcount"):  # It asserts that a frame's size never changes.
            remark = "--budget mutes nothing in a debug build of Python 3.11; use a normal one"
        elif not _native.install_traps():
            remark = (
                "--budget mutes nothing, since an audit hook refused tracereel's;"
                " start recording before that hook is added, or use Python 3.12 or later"
            )
        else:
            return "traps", None
        hook, _ = hooks.install("auto", c_calls=False)
        return hook, remark

    remove = _native.remove_traps
