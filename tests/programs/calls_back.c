/* A thread of a C library, which has a Python thread state only while it calls back. */
#include <pthread.h>
#include <stddef.h>

static void *work(void *callback)
{
    for (int count = 0; count < 1000; count++)
        ((void (*)(void))callback)();
    return NULL;
}

void call_back_from_a_thread(void *callback)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, callback);
    pthread_join(thread, NULL);
}
