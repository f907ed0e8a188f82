/* Following asyncio's tasks and greenlets, without a change to either.
 *
 * Both give a thread another context when they run, which its `context_ver` counts. Only then is
 * the library asked what is running. Each has a number for as long as the object lives.
 */
#include "probe.h"

typedef struct {
    PyObject_HEAD
    TaskHandle handle;
    PyObject *watch;          /* a weak reference to the object, which calls this one at its death */
    BriefLock lock;           /* on `watch`, which is NULL once the task has ended */
    SHARED uint64_t last_ran; /* with --tasks, when one of its coroutines last returned; else 0 */
    Calls calls;              /* a greenlet's, while another runs */
} Task;

static PyTypeObject TaskType;
static PyObject *tasks; /* address -> Task */
static PyObject *greenlet_name;
static SHARED uint32_t last_id;

/* A Task is always given as a new reference: another thread may end it at any moment. */

static Task *task_at(void *address)
{
    PyObject *key = address ? PyLong_FromVoidPtr(address) : NULL;
    PyObject *task = dict_get(tasks, key);
    Py_XDECREF(key);
    return (Task *)task;
}

static Task *task_of(TaskHandle handle)
{
    Task *task = task_at(handle.address);
    if (task && task->handle.id != handle.id)
        Py_CLEAR(task);
    return task;
}

/* Drops the weak reference, which marks the task as ended. False if it had ended already. */
static bool stop_watching(Task *task)
{
    brief_lock(&task->lock);
    PyObject *watch = task->watch;
    task->watch = NULL;
    brief_unlock(&task->lock);
    Py_XDECREF(watch);
    return watch;
}

/* Begins to follow an asyncio task or a greenlet. The caller keeps the object alive. */
static Task *add_task(PyObject *object)
{
    Task *task = PyObject_New(Task, &TaskType);
    if (!task)
        return NULL;
    *task = (Task){.ob_base = task->ob_base, .handle = {object, last_id++ % INT32_MAX + 1}};
    task->watch = PyWeakref_NewRef(object, (PyObject *)task);
    PyObject *key = task->watch ? PyLong_FromVoidPtr(object) : NULL;
    bool added = key && !PyDict_SetItem(tasks, key, (PyObject *)task);
    if (!added) {
        stop_watching(task);
        Py_CLEAR(task);
    }
    Py_XDECREF(key);
    return task;
}

static void end_task(Task *task, PyObject *last_name)
{
    if (!stop_watching(task))
        return;
    if (probe.recording)
        note_define(note_pack("siiO", "task_end", (int64_t)task->handle.id,
                              (int64_t)(task->last_ran ? task->last_ran : now()), last_name));
    PyObject *key = PyLong_FromVoidPtr(task->handle.address);
    if (key)
        PyDict_DelItem(tasks, key);
    Py_XDECREF(key);
    PyErr_Clear();
}

static PyObject *object_died(PyObject *self, PyObject *args, PyObject *keywords)
{
    ENTER(thread);
    if (thread)
        end_task((Task *)self, NULL);
    Py_RETURN_NONE;
}

static void free_task(PyObject *self)
{
    calls_clear(&((Task *)self)->calls);
    PyObject_Free(self);
}

static PyTypeObject TaskType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.Task",
    .tp_basicsize = sizeof(Task),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = free_task,
    .tp_call = object_died,
};

int tasks_init(void)
{
    bool is_done = (tasks = PyDict_New()) && (greenlet_name = PyUnicode_InternFromString("greenlet"));
    return is_done ? PyType_Ready(&TaskType) : -1;
}

void tasks_begin(void)
{
    PyObject *task;
    for (Py_ssize_t i = 0; PyDict_Next(tasks, &i, NULL, &task);)
        stop_watching((Task *)task);
    PyDict_Clear(tasks);
}

/* Each of these gives a new reference, or NULL and no error. It may run the program's code. */

static PyObject *attribute(PyObject *object, const char *name)
{
    int depth = step_outside();
    PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
    PyErr_Clear();
    step_inside(depth);
    return value;
}

static PyObject *call_method(PyObject *object, const char *method, PyObject *argument)
{
    int depth = step_outside();
    PyObject *function = attribute(object, method);
    PyObject *answer = function ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
    Py_XDECREF(function);
    PyErr_Clear();
    if (answer == Py_None)
        Py_CLEAR(answer);
    step_inside(depth);
    return answer;
}

static void announce(Task *task, PyObject *name, uint32_t life_site)
{
    if (probe.recording)
        note_define(note_pack("siOii", "task", (int64_t)task->handle.id, name,
                              (int64_t)PyThread_get_thread_native_id(), (int64_t)life_site));
}

/* Greenlets */

void look_for_greenlets(void)
{
    PyObject *module = probe.has_greenlets ? NULL : imported_as(greenlet_name);
    if (module)
        probe.has_greenlets = true;
    Py_XDECREF(module);
}

/* Asking greenlet would give the thread a state there. Its end then takes a lock of greenlet's, and
 * a child that is forked just then hangs. The greenlet with the earlier calls counts as the thread's
 * own, since those lie on the thread's track. */
static bool runs_own_greenlet(const Thread *thread)
{
    const PyThreadState *state = PyThreadState_Get();
    if (thread->earlier_frames)
        return thread->earlier_frames == first_frame_block(state);
    return thread->own_frames && thread->own_state_id == state->id && thread->own_frames == first_frame_block(state);
}

/* The running greenlet, which is announced if it is new. NULL for the thread's own. */
static Task *running_greenlet(const Thread *thread)
{
    PyObject *module = imported("greenlet._greenlet"), *greenlet = call_method(module, "getcurrent", NULL);
    Task *task = task_at(greenlet);
    PyObject *parent = task ? NULL : attribute(greenlet, "parent");
    bool is_new = parent && (parent != Py_None || thread->earlier_frames);
    /* gevent makes up a name when it is asked for one, so only a given name is looked up. */
    PyObject *members = is_new ? attribute(greenlet, "__dict__") : NULL;
    if (is_new && (task = add_task(greenlet))) {
        PyObject *name = dict_get_named(members, "name");
        name = name ? name : PyUnicode_FromFormat("%s %u", _PyType_Name(Py_TYPE(greenlet)), task->handle.id);
        announce(task, name, 0);
        Py_XDECREF(name);
    }
    Py_XDECREF(members);
    Py_XDECREF(parent);
    Py_XDECREF(greenlet);
    Py_XDECREF(module);
    return task;
}

static void follow_switch(Thread *thread, Task *next)
{
    TaskHandle handle = next ? next->handle : (TaskHandle){0};
    if (handle.id == thread->greenlet.id)
        return;
    scopes_switch_out(thread);
    Task *previous = task_of(thread->greenlet);
    Calls *left = previous ? &previous->calls : thread->greenlet.id ? NULL : &thread->thread_calls;
    if (left)
        calls_move(left, &thread->calls);
    calls_move(&thread->calls, next ? &next->calls : &thread->thread_calls);
    thread->greenlet = handle;
    thread->reported_task = UINT32_MAX;
    if (thread_make_room(thread))
        stream_put(&thread->stream, EVENT_GREENLET, handle.id, 0);
    else
        thread_drop(thread, 0);
    scopes_switch_in(thread, left ? left->scopes : NULL);
    Py_XDECREF(previous);
}

void context_changed(Thread *thread)
{
    if (!probe.recording)
        return;
    thread->context_version = PyThreadState_Get()->context_ver;
    thread->task_is_stale = true;
    SavedError saved = error_save();
    look_for_greenlets();
    if (probe.has_greenlets) {
        Task *greenlet = runs_own_greenlet(thread) ? NULL : running_greenlet(thread);
        follow_switch(thread, greenlet);
        Py_XDECREF(greenlet);
    }
    thread->owner = (uintptr_t)PyThreadState_Get()->context + thread->greenlet.id;
    error_restore(saved);
}

/* asyncio */

static PyObject *running_task(void)
{
    PyObject *module = imported("_asyncio"), *loop = call_method(module, "_get_running_loop", NULL);
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *task = loop ? call_method(module, "current_task", loop) : NULL;
#else
    PyObject *by_loop = loop ? attribute(module, "_current_tasks") : NULL;
    PyObject *task = dict_get(by_loop, loop);
    Py_XDECREF(by_loop);
#endif
    Py_XDECREF(loop);
    Py_XDECREF(module);
    return task;
}

static uint32_t site_of_life(PyObject *object)
{
    PyObject *coroutine = call_method(object, "get_coro", NULL), *found = attribute(coroutine, "cr_code");
    PyObject *name = attribute(coroutine, "__qualname__");
    PyCodeObject *code = found && PyCode_Check(found) ? (PyCodeObject *)found : NULL;
    bool has_name = name && PyUnicode_Check(name);
    uint32_t site = site_define_named(
        has_name ? PyUnicode_FromFormat("task %U", name) : PyUnicode_FromString("task"), "task", code);
    Py_XDECREF(name);
    Py_XDECREF(found);
    Py_XDECREF(coroutine);
    return site;
}

/* A task is done only after its coroutine's last return, so this is asked at the next chance. */
static void end_if_done(Task *task)
{
    if (!task || !task->last_ran)
        return;
    brief_lock(&task->lock);
    PyObject *watch = Py_XNewRef(task->watch);
    brief_unlock(&task->lock);
    PyObject *object = watch ? PyObject_CallNoArgs(watch) : NULL;
    PyObject *done = call_method(object, "done", NULL);
    PyObject *name = done == Py_True ? call_method(object, "get_name", NULL) : NULL;
    if (done == Py_True)
        end_task(task, name);
    Py_XDECREF(name);
    Py_XDECREF(done);
    Py_XDECREF(object);
    Py_XDECREF(watch);
}

static void follow_task(Thread *thread)
{
    PyObject *object = running_task();
    Task *task = task_at(object);
    TaskHandle previous = thread->task;
    thread->task = task ? task->handle : (TaskHandle){0};
    if (object && !task) {
        PyObject *name = call_method(object, "get_name", NULL);
        uint32_t site = probe.tasks && !probe.paused ? site_of_life(object) : 0;
        if ((task = add_task(object))) {
            thread->task = task->handle;
            announce(task, name, site);
        }
        Py_XDECREF(name);
    }
    Task *left = probe.tasks && previous.id != thread->task.id ? task_of(previous) : NULL;
    end_if_done(left);
    Py_XDECREF(left);
    Py_XDECREF(task);
    Py_XDECREF(object);
}

/* The number of the task that this thread is running, or 0. */
uint32_t current_task(Thread *thread)
{
    follow_context(thread);
    if (thread->task_is_stale && probe.recording) {
        thread->task_is_stale = false;
        SavedError saved = error_save();
        follow_task(thread);
        error_restore(saved);
    }
    return thread->task.id;
}

void task_was_running(Thread *thread)
{
    Task *task = current_task(thread) ? task_of(thread->task) : NULL;
    if (task)
        task->last_ran = now();
    Py_XDECREF(task);
}

void tasks_end_done(void)
{
    PyObject *all = probe.tasks ? PyDict_Values(tasks) : NULL;
    for (Py_ssize_t i = 0; all && i < PyList_GET_SIZE(all); i++)
        end_if_done((Task *)PyList_GET_ITEM(all, i));
    Py_XDECREF(all);
    PyErr_Clear();
}
