/* Which frame each open call belongs to.
 *
 * A hook's events do not always pair up. A signal handler or another tool's trace function can
 * raise before we hear of a start, or of a return. So a return closes only its own frame.
 */
#include "probe.h"

#define FIRST_CAPACITY 64
/* Hidden code can be of any depth. The search for an open call gives up beyond this. */
#define MOST_CALLERS_SEARCHED 8

bool calls_make_room(Calls *calls)
{
    if (calls->level < calls->capacity)
        return true;
    int32_t capacity = Py_MAX(FIRST_CAPACITY, 2 * calls->capacity);
    FrameId *frames = realloc(calls->frames, (size_t)capacity * sizeof *frames);
    if (!frames)
        return false;
    calls->frames = frames;
    calls->capacity = capacity;
    return true;
}

void calls_clear(Calls *calls)
{
    free(calls->frames);
    free(calls->scopes);
    free(calls->earlier);
    *calls = (Calls){0};
}

/* Afterwards only `to` owns the frames and the scopes. */
void calls_move(Calls *to, Calls *from)
{
    calls_clear(to);
    *to = *from;
    *from = (Calls){0};
}

/* Makes `frame` the innermost open call, if it is open at all. Those inside it lost their returns,
 * which the collector sees from the levels. */
bool calls_return_to(Calls *calls, FrameId frame)
{
    for (int32_t level = calls->level; level; level--)
        if (calls->frames[level - 1] == frame) {
            calls->level = level;
            return true;
        }
    return false;
}

/* Whether the innermost open call is over, judging by the callers of the one that starts. */
static bool has_ended(const Calls *calls, FrameId starting, Frame *caller)
{
    FrameId innermost = calls->frames[calls->level - 1];
    FrameId outer = calls->level > 1 ? calls->frames[calls->level - 2] : 0;
    if (innermost == starting)
        return true; /* A new frame has its address. */
    if (probe.is_bypassing)
        return false; /* An evaluated call is open while its variables are freed, but is no caller then. */
    for (int count = 0; caller && count < MOST_CALLERS_SEARCHED; count++, caller = caller->previous) {
        if (innermost == frame_id(caller) || innermost == builtin_id(caller))
            return false;
        if (outer == frame_id(caller) || outer == builtin_id(caller))
            return true;
    }
    return false;
}

/* Before a call starts: it must not lie inside one whose return was never reported. Earlier
 * calls have a check of their own. */
void calls_drop_ended(Calls *calls, FrameId starting, Frame *caller)
{
    while (calls->level && !is_in_earlier_call(calls) && has_ended(calls, starting, caller))
        calls->level--;
}
