/* A thread of a C library, which has a Python thread state only while it calls back. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

static void *work(void *callback)
{
    dlopen("./missing.so", RTLD_LAZY);
    for (int count = 0; count < 1000; count++)
        ((void (*)(void))callback)();
    return dlerror();
}

/* Whether the thread still had its error from before the callbacks. */
int call_back_from_a_thread(void *callback)
{
    pthread_t thread;
    void *error;
    pthread_create(&thread, NULL, work, callback);
    pthread_join(thread, &error);
    return error != NULL;
}
