/* What the files of --budget share. The collector decides which sites to mute; see `budget` there.
 *
 * Under a budget a hook hears only of code that it has not muted, so muted code costs nothing.
 */
#ifndef TRACEREEL_MUTING_H
#define TRACEREEL_MUTING_H

#include "probe.h"

#pragma GCC visibility push(hidden)

/* muting.c */

/* NULL if the code has no site in this recording, or one that the table has no room for. */
static inline SiteLoad *load_of(PyCodeObject *code)
{
    uint64_t tag = code_tag(code);
    uint32_t site = (uint32_t)tag;
    return site && site < probe.load_count && tag_is_current(tag) && probe.recording ? &probe.loads[site] : NULL;
}

static inline bool is_over_limit(const SiteLoad *load)
{
    uint64_t limit = LOAD_ACQUIRE(load->limit);
    return limit && load->calls >= limit && !load->is_pinned;
}

static inline bool is_muted(SiteLoad *load)
{
    if (load && !load->is_muted && is_over_limit(load))
        load->is_muted = true;
    return load && load->is_muted;
}

void record_counted_call(const Event *event, PyObject *globals);
void record_counted_return(const Event *event);
void count_open_call(uint32_t site);
void count_return(uint32_t site);
void mute_at_once(SiteLoad *load);
void remember_muted(PyCodeObject *code);
void revive_all(void);
void pin(SiteLoad *load); /* It is never muted from now on. */

/* The hook's own: it hears of this code again. */
void revive(PyCodeObject *code);
bool can_revive(void);

/* A dict from the address of each code object to a weak reference to it. */
void code_set_add(PyObject *set, PyCodeObject *code);
PyObject *code_set_members(PyObject *set); /* A new list, or NULL. It drops those that have died. */

/* new_tasks.c */

#define NEEDED_IN_TASKS (TAG_MAY_BEGIN_STEP | TAG_RUNS_TASK)

void watch_new_tasks(void);

#if PY_VERSION_HEX < 0x030C0000

/* arming.c */

bool is_armed(PyCodeObject *code);
int padding(PyCodeObject *code);
void arm(PyCodeObject *code);
void disarm(PyCodeObject *code);
int arming_add_audit_hook(void);
int arming_begin(void);
void arming_end(void);

/* hidden_padding.c */

int hide_padding(void);

/* traps.c */

extern PyInterpreterState *trapped_interpreter; /* NULL while another hook records, or none */

/* resumptions.c */

void resumptions_watch(void);
void *wrap_method(PyMethodDef *methods, const char *name, int flags, void *wrapper);

#else

/* frame_ends.c */

int frame_ends_init(void);
void watch_frame_ends(Thread *thread, PyCodeObject *code);
bool frame_end_is_watched(const Frame *frame);
void stop_watching_frame_end(Frame *frame);

#endif

#pragma GCC visibility pop

#endif
