/* Zones, counters and messages from C and C++, on the timeline of a program that tracereel records.
 *
 * There is nothing to link. Every macro works on any thread, with or without the GIL, but not in a
 * signal handler. Without a recording, one costs a load and a branch.
 *
 *     TRACEREEL_ZONE("name");             a zone, until the end of the enclosing block
 *     TRACEREEL_FUNCTION();               the same, named after the function
 *     TRACEREEL_BEGIN("name");            a zone, until this thread's matching
 *     TRACEREEL_END();
 *     TRACEREEL_COUNTER(name, value);     a double; TRACEREEL_COUNTER_INT keeps an int64_t exact
 *     TRACEREEL_MESSAGE(text);
 *     TRACEREEL_THREAD_NAME(name);
 *
 * A zone's name is a string literal. Other strings are copied, and are UTF-8. Arguments are not
 * evaluated unless they are needed. With TRACEREEL_DISABLE defined, the macros are empty.
 */
#ifndef TRACEREEL_H
#define TRACEREEL_H

#if defined(TRACEREEL_DISABLE) || !defined(__linux__) || !defined(__GNUC__)

#define TRACEREEL_ZONE(name) ((void)0)
#define TRACEREEL_FUNCTION() ((void)0)
#define TRACEREEL_BEGIN(name) ((void)0)
#define TRACEREEL_END() ((void)0)
#define TRACEREEL_COUNTER(name, value) ((void)0)
#define TRACEREEL_COUNTER_INT(name, value) ((void)0)
#define TRACEREEL_MESSAGE(text) ((void)0)
#define TRACEREEL_THREAD_NAME(name) ((void)0)
static inline void tracereel_connect(void) {}

#else

#include <dlfcn.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What follows is private, apart from the macros. Later releases only add to these structs' ends. */

typedef struct {
    const char *name, *function, *file;
    int line;
    uint64_t key; /* the recording that knows this site, and in the low half its number there */
} tracereel_site;

typedef struct {
    uint32_t recording; /* 0 while there is none */
    uint32_t is_idle;   /* it waits for a client, and wants to hear of each site just once */
    uint64_t (*begin_scope)(tracereel_site *site); /* 0 if there is nothing to end */
    void (*end_scope)(uint64_t zone);
    void (*begin)(tracereel_site *site);
    void (*end)(void);
    void (*counter)(const char *name, double value);
    void (*counter_int)(const char *name, int64_t value);
    void (*message)(const char *text);
    void (*thread_name)(const char *name);
} tracereel_api;

#ifndef TRACEREEL_IMPLEMENTATION

/* If tracereel is imported after this code is loaded, it finds this variable and sets it. */
__attribute__((weak, visibility("default"))) const tracereel_api *tracereel_link_v1 = 0;

/* This runs as the code is loaded. Where the variable is hidden, as by a version script or in a
 * program that embeds Python, call it again once tracereel has been imported. */
__attribute__((constructor)) static inline void tracereel_connect(void)
{
    const tracereel_api *api = (const tracereel_api *)dlsym((void *)0, "tracereel_api_v1");
    if (api)
        __atomic_store_n(&tracereel_link_v1, api, __ATOMIC_RELEASE);
    else
        dlerror();
}

static inline const tracereel_api *tracereel_linked_(void)
{
    return __atomic_load_n(&tracereel_link_v1, __ATOMIC_ACQUIRE);
}

static inline int tracereel_is_on_(void)
{
    const tracereel_api *api = tracereel_linked_();
    return api && __atomic_load_n(&api->recording, __ATOMIC_RELAXED)
           && !__atomic_load_n(&api->is_idle, __ATOMIC_RELAXED);
}

static inline int tracereel_wants_(const tracereel_site *site)
{
    const tracereel_api *api = tracereel_linked_();
    uint32_t recording = api ? __atomic_load_n(&api->recording, __ATOMIC_RELAXED) : 0;
    return recording
           && (!__atomic_load_n(&api->is_idle, __ATOMIC_RELAXED)
               || __atomic_load_n(&site->key, __ATOMIC_RELAXED) >> 32 != recording);
}

static inline uint64_t tracereel_begin_scope_(tracereel_site *site)
{
    return tracereel_wants_(site) ? tracereel_linked_()->begin_scope(site) : 0;
}

static inline void tracereel_end_scope_(const uint64_t *zone)
{
    if (*zone)
        tracereel_linked_()->end_scope(*zone);
}

#define TRACEREEL_JOIN_(a, b) a##b
#define TRACEREEL_SITE_(variable, name) \
    static tracereel_site variable = {name, __func__, __FILE__, __LINE__, 0}
#define TRACEREEL_ZONE_(name, number)                                                     \
    TRACEREEL_SITE_(TRACEREEL_JOIN_(tracereel_site_, number), name);                      \
    __attribute__((cleanup(tracereel_end_scope_), unused)) const uint64_t TRACEREEL_JOIN_( \
        tracereel_scope_, number) = tracereel_begin_scope_(&TRACEREEL_JOIN_(tracereel_site_, number))
#define TRACEREEL_IF_(condition, call)  \
    do {                                \
        if (condition)                  \
            tracereel_linked_()->call;  \
    } while (0)

#define TRACEREEL_ZONE(name) TRACEREEL_ZONE_("" name, __COUNTER__)
#define TRACEREEL_FUNCTION() TRACEREEL_ZONE_(__func__, __COUNTER__)
#define TRACEREEL_BEGIN(name)                                                       \
    do {                                                                            \
        TRACEREEL_SITE_(tracereel_site_, "" name);                                  \
        TRACEREEL_IF_(tracereel_wants_(&tracereel_site_), begin(&tracereel_site_)); \
    } while (0)
#define TRACEREEL_END() TRACEREEL_IF_(tracereel_is_on_(), end())
#define TRACEREEL_COUNTER(name, value) TRACEREEL_IF_(tracereel_is_on_(), counter(name, value))
#define TRACEREEL_COUNTER_INT(name, value) TRACEREEL_IF_(tracereel_is_on_(), counter_int(name, value))
#define TRACEREEL_MESSAGE(text) TRACEREEL_IF_(tracereel_is_on_(), message(text))
#define TRACEREEL_THREAD_NAME(name) TRACEREEL_IF_(tracereel_linked_(), thread_name(name))

#endif

#ifdef __cplusplus
}
#endif

#endif
#endif
