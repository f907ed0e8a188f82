/* The Python stack of a sampled allocation, as sites and lines.
 *
 * Only a thread itself changes its frames, and they keep their code alive. So it can read them
 * without the GIL.
 */
#include "allocations.h"

#define CACHE_SIZE 16384
#define LONGEST_TEXT 4096
#define LONGEST_CHARACTER (sizeof "\\udc80")
/* Hidden code may be of any depth. */
#define MOST_FRAMES_SEARCHED (8 * MOST_ALLOCATION_FRAMES)
#define TRIES_TO_DEFINE 100000

/* Finding a line takes a walk through the code's table. A hidden frame has the site 0. */
static struct {
    uint64_t key;
    AllocationFrame frame;
} cache[CACHE_SIZE];

void allocation_stacks_forget(void) { memset(cache, 0, sizeof cache); }

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint64_t mix_text(uint64_t hash, const char *text)
{
    while (*text)
        hash = mix(hash, (uint8_t)*text++);
    return mix(hash, 0);
}

/* As `note_pack` would send it. Python's own encoder allocates. */
static void encode(PyObject *text, char out[LONGEST_TEXT])
{
    const char *last = out + LONGEST_TEXT - LONGEST_CHARACTER;
    for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(text) && out < last; index++) {
        Py_UCS4 character = PyUnicode_READ_CHAR(text, index);
        if (Py_UNICODE_IS_SURROGATE(character)) {
            out += snprintf(out, LONGEST_CHARACTER, "\\u%04x", (uint16_t)character);
            continue;
        }
        int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
        *out++ = (char)((more ? 0xFF80 >> more : 0) | character >> 6 * more);
        while (more--)
            *out++ = (char)(0x80 | (character >> 6 * more & 0x3F));
    }
    *out = '\0';
}

static bool is_tracereel_file(PyObject *file)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(probe.own_prefix);
    if (PyUnicode_GET_LENGTH(file) < length)
        return false;
    while (length--)
        if (PyUnicode_READ_CHAR(file, length) != PyUnicode_READ_CHAR(probe.own_prefix, length))
            return false;
    return true;
}

/* This very thread may hold the lock, so it is not waited for without end. */
static uint32_t define(const char *name, const char *file, int line)
{
    for (int tries = 0; !definitions_try_to_lock(); sched_yield())
        if (++tries == TRIES_TO_DEFINE)
            return 0;
    int cancel_state = hold_off_cancellation();
    bool is_sent = note_write_plain(&probe.definitions, "ssssiiO", "site", name, name, file, (int64_t)line,
                                    (int64_t)-1, NULL);
    uint32_t site = is_sent ? ++probe.last_site : 0;
    definitions_unlock();
    pthread_setcancelstate(cancel_state, NULL);
    return site;
}

/* The code may have no tag: it may have been running before the recording, or calls are not traced.
 * The collector gives this site and that of its zones one id. */
static uint32_t site_of(const PyCodeObject *code)
{
    static char name[LONGEST_TEXT], file[LONGEST_TEXT];
    encode(code->co_qualname, name);
    encode(code->co_filename, file);
    uint64_t key = mix_text(mix_text((uint64_t)code->co_firstlineno, name), file) | 1;
    uint32_t site = (uint32_t)key_get(CODE_SITES, key);
    if (!site && (site = define(name, file, code->co_firstlineno)))
        key_put(CODE_SITES, key, site);
    return site;
}

/* Other code may take the address of one that has died, so the key has more than that. */
static inline uint64_t frame_key(PyCodeObject *code, int offset, uint64_t tag)
{
    uint64_t place = (uintptr_t)code + ((uint64_t)offset << 44), lines = (uintptr_t)code->co_linetable;
    uint64_t name = (uint64_t)((PyASCIIObject *)code->co_name)->hash + (uintptr_t)code->co_filename;
#if PY_VERSION_HEX >= 0x030C0000
    name += code->co_version;
#endif
    return mix(mix(place, tag), name + (lines << 16) + (uint64_t)code->co_firstlineno) | 1;
}

static bool is_hidden(const PyCodeObject *code, uint64_t tag)
{
    bool is_left_out = probe.tracing_calls && tag_is_current(tag) && tag_flags(tag) & TAG_HIDDEN;
    return is_left_out || is_tracereel_file(code->co_filename);
}

int allocation_stack(AllocationFrame frames[MOST_ALLOCATION_FRAMES])
{
    /* At the interpreter's end, the states of daemon threads are freed under them. */
    PyThreadState *state = Py_IsFinalizing() ? NULL : PyGILState_GetThisThreadState();
    Frame *frame = state ? current_frame(state) : NULL;
    int count = 0;
    for (int left = MOST_FRAMES_SEARCHED; frame && left-- && count < MOST_ALLOCATION_FRAMES; frame = frame->previous) {
        if (!frame_code(frame) || !is_python_frame(frame)) /* From 3.14, one that is ending has no code. */
            continue;
        PyCodeObject *code = frame_code(frame);
        int offset = frame_offset(frame);
        uint64_t tag = code_tag(code), key = frame_key(code, offset, tag);
        __auto_type known = &cache[key / 2 % CACHE_SIZE];
        if (unlikely(known->key != key)) {
            AllocationFrame found = {0};
            if (!is_hidden(code, tag)) {
                if (!(found.site = site_of(code)))
                    return -1;
                int line = PyCode_Addr2Line(code, offset);
                found.line = Py_MAX(line, 0);
            }
            known->key = key;
            known->frame = found;
        }
        if (known->frame.site)
            frames[count++] = known->frame;
    }
    return count;
}
