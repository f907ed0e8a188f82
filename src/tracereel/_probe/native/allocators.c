/* The hooks on malloc and on Python's allocator, and which blocks they choose as samples.
 *
 * The bytes that are allocated form one long line, with a random point in each stretch of INTERVAL.
 * A block weighs INTERVAL for each point in it, so its expected weight is its size.
 *
 * Python keeps small objects in pools of its own. One that is chosen is asked for with a size too
 * large for those, so that it comes from malloc. Freeing the others thus needs no hook at all.
 *
 * The hooks keep working after they have been removed: another tool may have put its own on top, and
 * threads may be inside.
 */
#include "allocations.h"

#include <errno.h>

#define INTERVAL ((int64_t)ALLOCATION_INTERVAL)
#define LARGEST_POOLED 512
#define RESIZE_SLOTS 256
#define SIZE_CLASS_BITS 12

typedef struct {
    int64_t until_point; /* negative once an allocation has passed the next point */
    int64_t after_point; /* what is left of that point's stretch */
    uint64_t random;     /* 0 before its first use */
} Line;

/* A small object on its way through Python's allocator, which has been weighed already. */
typedef struct {
    bool is_open, has_reached_malloc;
    uint64_t size, weight;
    int64_t saved_until_point;
} Passage;

static THREAD_LOCAL Line malloc_line;
static THREAD_LOCAL Passage passage;
/* Under the GIL. Interpreters with a GIL of their own race for it, which only moves the points. */
static Line object_line;

static struct {
    void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t);
    void *(*reallocarray)(void *, size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t), *(*memalign)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void (*free)(void *);
} real;

/* Blocks that were resized lately, each as `resize_mark` gives it. */
static uint64_t resized[RESIZE_SLOTS];

static void draw_point(Line *line)
{
    line->random = line->random * 6364136223846793005u + 1442695040888963407u;
    int64_t point = (int64_t)((line->random >> 32) * INTERVAL >> 32);
    line->until_point += line->after_point + point;
    line->after_point = INTERVAL - point;
}

/* Moves on past the points that the last block covers, and returns their weight. */
static uint64_t pass_points(Line *line)
{
    if (!line->random) {
        line->random = monotonic_ns() * 0x9E3779B97F4A7C15u + (uintptr_t)line;
        draw_point(line);
    }
    if (line->until_point < -2 * INTERVAL) /* Whole stretches are all alike. */
        line->until_point = line->until_point % INTERVAL - INTERVAL;
    uint64_t weight = 0;
    for (; line->until_point < 0; weight += INTERVAL)
        draw_point(line);
    return weight;
}

/* malloc */

static inline uint64_t *resize_slot(uintptr_t address) { return &resized[(address >> 4 ^ address >> 12) % RESIZE_SLOTS]; }

/* A block's address, and its size as the low 6 bits of a double's exponent and the 6 bits that follow. */
static inline uint64_t resize_mark(uintptr_t address, uint64_t size)
{
    union {
        double real;
        uint64_t bits;
    } number = {(double)(int64_t)size};
    return address << SIZE_CLASS_BITS | (number.bits >> 46) % (1 << SIZE_CLASS_BITS);
}

static inline bool is_passed_over(size_t size)
{
    return likely(size < INTERVAL) && likely((malloc_line.until_point -= (int64_t)size) >= 0);
}

/* For a block that was not passed over. It is NULL if the allocation failed. */
static __attribute__((noinline)) void *sample(void *block, uint64_t size)
{
    uint64_t weight = size;
    if (passage.is_open) {
        passage.has_reached_malloc = true;
        size = passage.size;
        weight = passage.weight;
    }
    else if (size < INTERVAL)
        weight = pass_points(&malloc_line);
    if (block && weight) {
        __atomic_store_n(resize_slot((uintptr_t)block), 0, __ATOMIC_RELAXED); /* An older block's may be there. */
        allocation_made((uintptr_t)block, size, weight);
    }
    return block;
}

static inline size_t product(size_t count, size_t size)
{
    size_t result;
    return __builtin_mul_overflow(count, size, &result) ? SIZE_MAX : result;
}

#define SAMPLED(call, size) (is_passed_over(size) ? (call) : sample((call), (size)))

static void *hook_malloc(size_t size) { return SAMPLED(real.malloc(size), size); }
static void *hook_calloc(size_t count, size_t size) { return SAMPLED(real.calloc(count, size), product(count, size)); }
static void *hook_aligned_alloc(size_t alignment, size_t size) { return SAMPLED(real.aligned_alloc(alignment, size), size); }
static void *hook_memalign(size_t alignment, size_t size) { return SAMPLED(real.memalign(alignment, size), size); }

static int hook_posix_memalign(void **block, size_t alignment, size_t size)
{
    int error = real.posix_memalign(block, alignment, size);
    if (!is_passed_over(size))
        sample(error ? NULL : *block, size);
    return error;
}

static inline void forget(void *block)
{
    uint64_t *slot = resize_slot((uintptr_t)block);
    if (unlikely(__atomic_load_n(slot, __ATOMIC_RELAXED) >> SIZE_CLASS_BITS == (uintptr_t)block) && block)
        __atomic_store_n(slot, 0, __ATOMIC_RELAXED);
    if (unlikely(may_be_sampled(block)))
        allocation_freed((uintptr_t)block);
}

static void hook_free(void *block)
{
    forget(block);
    real.free(block);
}

static __attribute__((noinline)) void *resize(void *old, size_t size, bool is_slight)
{
    void *block = real.realloc(old, size);
    if ((!block && size) || (block == old && is_slight))
        return block;
    forget(old); /* If another thread has sampled that address meanwhile, it loses one sample. */
    if (!is_passed_over(size))
        sample(block, size);
    __atomic_store_n(resize_slot((uintptr_t)block), resize_mark((uintptr_t)block, size), __ATOMIC_RELAXED);
    return block;
}

/* A resize is a free and an allocation. But `text += word` resizes at every step, so a block counts
 * as the same while it stays within 1/64 of its size, unless it is a sample and moves. */
static void *hook_realloc(void *old, size_t size)
{
    uintptr_t address = (uintptr_t)old;
    bool is_slight = __atomic_load_n(resize_slot(address), __ATOMIC_RELAXED) == resize_mark(address, size);
    return is_slight && !may_be_sampled(old) ? real.realloc(old, size) : resize(old, size, is_slight);
}

static void *hook_reallocarray(void *old, size_t count, size_t size) { return hook_realloc(old, product(count, size)); }

/* Python's allocator */

static void open_passage(uint64_t size, uint64_t weight)
{
    passage = (Passage){true, false, size, weight, malloc_line.until_point};
    malloc_line.until_point = -1;
}

static void *close_passage(void *block)
{
    passage.is_open = false;
    malloc_line.until_point = passage.saved_until_point;
    return block;
}

/* A larger object goes on to malloc by itself, and is weighed there. */
static uint64_t object_weight(size_t size)
{
    uint64_t weight = object_line.until_point < 0 ? pass_points(&object_line) : 0;
    return size <= LARGEST_POOLED ? weight : 0;
}

static inline bool object_is_passed_over(size_t size) { return likely((object_line.until_point -= (int64_t)size) >= 0); }

static __attribute__((noinline)) void *malloc_object(void *context, size_t size, const PyMemAllocatorEx *inner)
{
    uint64_t weight = object_weight(size);
    if (!weight)
        return inner->malloc(context, size);
    open_passage(size, weight);
    return close_passage(inner->malloc(context, LARGEST_POOLED + 1));
}

static __attribute__((noinline)) void *calloc_object(void *context, size_t count, size_t size, const PyMemAllocatorEx *inner)
{
    uint64_t weight = object_weight(count * size);
    if (!weight)
        return inner->calloc(context, count, size);
    open_passage(count * size, weight);
    return close_passage(inner->calloc(context, 1, LARGEST_POOLED + 1));
}

/* A block from malloc stays there when it shrinks, and must not be weighed twice. */
static __attribute__((noinline)) void *realloc_object(void *context, void *old, size_t size, const PyMemAllocatorEx *inner)
{
    uint64_t weight = object_is_passed_over(size) ? 0 : object_weight(size);
    open_passage(size, weight);
    return close_passage(inner->realloc(context, old, weight ? LARGEST_POOLED + 1 : size));
}

/* Each hook keeps the context of the allocator under it, so that it is a subtraction and a jump. */
#define DEFINE_HOOKS(domain)                                                                        \
    static PyMemAllocatorEx domain##_inner;                                                         \
    static void *domain##_malloc(void *context, size_t size)                                        \
    {                                                                                               \
        return object_is_passed_over(size) ? domain##_inner.malloc(context, size)                   \
                                           : malloc_object(context, size, &domain##_inner);         \
    }                                                                                               \
    static void *domain##_calloc(void *context, size_t count, size_t size)                          \
    {                                                                                               \
        return object_is_passed_over(count * size) ? domain##_inner.calloc(context, count, size)    \
                                                   : calloc_object(context, count, size, &domain##_inner); \
    }                                                                                               \
    static void *domain##_realloc(void *context, void *old, size_t size)                            \
    {                                                                                               \
        return size > LARGEST_POOLED ? domain##_inner.realloc(context, old, size)                   \
                                     : realloc_object(context, old, size, &domain##_inner);         \
    }

DEFINE_HOOKS(objects)
DEFINE_HOOKS(buffers)

#define HOOKS_OVER(domain) \
    ((PyMemAllocatorEx){domain##_inner.ctx, domain##_malloc, domain##_calloc, domain##_realloc, domain##_inner.free})

static bool reaches_malloc(const PyMemAllocatorEx *allocator, size_t size)
{
    open_passage(size, 0);
    allocator->free(allocator->ctx, close_passage(allocator->malloc(allocator->ctx, size)));
    return passage.has_reached_malloc;
}

/* tracemalloc keeps the allocators that it wraps side by side, in the order buffers, raw, objects,
 * and they are its contexts. Our hooks go under it. On top they would show it false sizes, and
 * be thrown out when it stops. */
static bool are_tracemallocs(const PyMemAllocatorEx *objects, const PyMemAllocatorEx *buffers)
{
    bool is_tracing = PyTraceMalloc_Untrack(UINT_MAX, 0) != -2;
    return is_tracing && buffers->ctx && objects->ctx == (PyMemAllocatorEx *)buffers->ctx + 2;
}

static bool is_python_hooked;

static bool hook_python(void)
{
    if (is_python_hooked)
        return true;
    PyMemAllocatorEx objects, buffers;
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &objects);
    PyMem_GetAllocator(PYMEM_DOMAIN_MEM, &buffers);
    bool goes_under = are_tracemallocs(&objects, &buffers);
    objects_inner = goes_under ? *(PyMemAllocatorEx *)objects.ctx : objects;
    buffers_inner = goes_under ? *(PyMemAllocatorEx *)buffers.ctx : buffers;
    if (!reaches_malloc(&objects_inner, LARGEST_POOLED + 1))
        return false;
    if (reaches_malloc(&objects_inner, 1))
        return true; /* It has no pools, as with PYTHONMALLOC=malloc. */
    if (goes_under) {
        *(PyMemAllocatorEx *)objects.ctx = HOOKS_OVER(objects);
        *(PyMemAllocatorEx *)buffers.ctx = HOOKS_OVER(buffers);
    }
    else {
        PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &HOOKS_OVER(objects));
        PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &HOOKS_OVER(buffers));
    }
    return is_python_hooked = true;
}

static void unhook_python(void)
{
    PyMemAllocatorEx objects, buffers;
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &objects);
    PyMem_GetAllocator(PYMEM_DOMAIN_MEM, &buffers);
    if (objects.malloc == objects_malloc && buffers.malloc == buffers_malloc) {
        PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &objects_inner);
        PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &buffers_inner);
        is_python_hooked = false;
    }
}

#define REDIRECT(name) {#name, hook_##name, (void **)&real.name}

static bool has_tried, is_hooked;

/* Both let go of the GIL to list the libraries, since another thread that does so may wait for it. */

bool allocators_hook(void)
{
    static const Redirect redirects[] = {
        REDIRECT(malloc),       REDIRECT(calloc),        REDIRECT(realloc),  REDIRECT(free),
        REDIRECT(reallocarray), REDIRECT(aligned_alloc), REDIRECT(memalign), REDIRECT(posix_memalign),
    };
    if (!has_tried && !FREE_THREADED) {
        has_tried = true;
        Py_BEGIN_ALLOW_THREADS
        redirect_calls(redirects, sizeof redirects / sizeof *redirects);
        Py_END_ALLOW_THREADS
        is_hooked = hook_python();
    }
    /* Children of one parent must not all choose the same blocks. */
    object_line = malloc_line = (Line){0};
    return is_hooked;
}

void allocators_unhook(void)
{
    if (!has_tried)
        return;
    has_tried = false;
    unhook_python();
    Py_BEGIN_ALLOW_THREADS
    restore_calls();
    Py_END_ALLOW_THREADS
}
