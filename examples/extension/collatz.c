/* An extension that marks its own work, also on native threads. It compiles as C and as C++. */
#include <Python.h>
#include <pthread.h>
#include <tracereel.h>

#define WORKERS 2
#define BATCH 1000

typedef struct {
    int number;
    long limit, longest;
} Job;

static long chain_length(long start)
{
    long length = 1;
    for (long n = start; n > 1; n = n % 2 ? 3 * n + 1 : n / 2)
        length++;
    return length;
}

static void *search(void *argument)
{
    Job *job = (Job *)argument;
    char name[32];
    snprintf(name, sizeof name, "searcher %d", job->number);
    TRACEREEL_THREAD_NAME(name);
    TRACEREEL_FUNCTION();
    for (long first = job->number * BATCH; first < job->limit; first += WORKERS * BATCH) {
        TRACEREEL_ZONE("batch");
        for (long start = first; start < first + BATCH && start < job->limit; start++) {
            long length = chain_length(start);
            job->longest = Py_MAX(job->longest, length);
        }
        TRACEREEL_COUNTER_INT("longest chain", job->longest);
    }
    return NULL;
}

/* longest(limit): the length of the longest Collatz chain that starts below a limit. */
static PyObject *longest(PyObject *module, PyObject *argument)
{
    TRACEREEL_FUNCTION();
    long limit = PyLong_AsLong(argument), best = 0;
    if (PyErr_Occurred())
        return NULL;
    Job jobs[WORKERS];
    pthread_t threads[WORKERS];
    int started = 0;
    for (; started < WORKERS; started++) {
        jobs[started] = (Job){started, limit, 0};
        if (pthread_create(&threads[started], NULL, search, &jobs[started]))
            break;
    }
    Py_BEGIN_ALLOW_THREADS
    TRACEREEL_BEGIN("wait for the searchers");
    for (int i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
        best = Py_MAX(best, jobs[i].longest);
    }
    TRACEREEL_END();
    Py_END_ALLOW_THREADS
    if (started < WORKERS)
        return PyErr_Format(PyExc_RuntimeError, "a thread could not be started");
    TRACEREEL_MESSAGE("the search is over");
    return PyLong_FromLong(best);
}

static PyMethodDef functions[] = {{"longest", longest, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "collatz", NULL, -1, functions};

PyMODINIT_FUNC PyInit_collatz(void) { return PyModule_Create(&definition); }
