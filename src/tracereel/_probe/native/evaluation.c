/* Installing a frame evaluator, and minding the C stack that it takes for each Python call. */
#include "evaluation.h"

#include <pthread.h>

#define MOST_STACK_TAKEN (16 << 20)

_PyFrameEvalFunction *evaluator_field;

_PyFrameEvalFunction installed_evaluator(void)
{
    return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
}

void set_evaluator(_PyFrameEvalFunction evaluator)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluator);
    if (evaluator == _PyEval_EvalFrameDefault)
        return;
    /* Its offset may change in a patch release, so the field is known by what it now holds. */
    if (!evaluator_field || *evaluator_field != evaluator)
        for (evaluator_field = (_PyFrameEvalFunction *)interpreter; *evaluator_field != evaluator;)
            evaluator_field++;
}

static void measure_stack(Thread *thread)
{
    pthread_attr_t attributes;
    void *low;
    size_t size;
    thread->stack_guard = 0;
    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        thread->stack_low = (uintptr_t)low;
        thread->stack_guard = size - Py_MIN(size / 4, MOST_STACK_TAKEN);
    }
    pthread_attr_destroy(&attributes);
}

/* Whether the calling thread has used a quarter of its stack. */
bool is_short_of_stack(Thread *thread)
{
    if (thread->stack_guard == UINTPTR_MAX)
        measure_stack(thread);
    return may_be_short_of_stack(thread);
}
