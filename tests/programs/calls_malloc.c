/* A library that allocates without the GIL, on threads of its own too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#define MEGABYTE 1000000

static void *volatile kept;
/* As libraries with a replaceable allocator have it. */
static void (*volatile release)(void *) = free;

/* Keeps 1 MB from each of seven functions, and frees 7 MB. */
void use_every_function(void)
{
    void *block = NULL;
    kept = malloc(MEGABYTE);
    kept = calloc(1000, 1000);
    kept = realloc(malloc(7 * MEGABYTE / 2), MEGABYTE);
    kept = reallocarray(NULL, 1000, 1000);
    kept = aligned_alloc(64, MEGABYTE);
    kept = memalign(64, MEGABYTE);
    kept = posix_memalign(&block, 64, MEGABYTE) ? NULL : block;
    release(malloc(7 * MEGABYTE / 2));
}

/* Each thread keeps 4 MB in small blocks, amid 400 MB that it frees. */
static void *churn(void *unused)
{
    for (int round = 0; round < 4000; round++) {
        void *volatile garbage = malloc(100000);
        kept = malloc(1000);
        free(garbage);
    }
    return NULL;
}

void churn_on_four_threads(void)
{
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        pthread_create(&threads[index], NULL, churn, NULL);
    for (int index = 0; index < 4; index++)
        pthread_join(threads[index], NULL);
}

void *make(size_t size) { return malloc(size); }

/* The block must stay, and errno must tell why it did not grow. */
int fail_to_grow(void)
{
    volatile size_t too_much = (size_t)1 << 62;
    kept = malloc(MEGABYTE);
    return realloc(kept, too_much) || malloc(too_much) || calloc(too_much, 8) ? 0 : errno;
}

/* RTLD_DEFAULT also searches the library that asks, so this shows who dlsym takes for its caller. */
int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") != NULL; }
