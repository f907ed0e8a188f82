/* Waking the collector, and noticing that it has gone. */
#include "probe.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static char folder[PATH_MAX], guest_folder[PATH_MAX];
static pid_t collector; /* 0 if it lies in another pid namespace */

static int open_in(const char *parent, const char *name, int flags)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/%s", parent, name);
    return open(path, flags | O_CLOEXEC, 0600);
}

/* Opened by name each time: programs close descriptors that they do not know. */
static int open_in_session(const char *name, int flags)
{
    int fd = open_in(folder, name, flags);
    return fd < 0 && errno == EACCES && *guest_folder ? open_in(guest_folder, name, flags) : fd;
}

/* The first process to create "told" speaks for all of them. */
static void tell_user_once(void)
{
    int told = open_in_session("told", O_WRONLY | O_CREAT | O_EXCL);
    if (told < 0)
        return;
    close(told);
    char message[2 * PATH_MAX];
    int source = open_in_session("failure", O_RDONLY);
    ssize_t size = source < 0 ? 0 : read(source, message, sizeof message);
    if (source >= 0)
        close(source);
    if (size > 0 && write(STDERR_FILENO, message, (size_t)size) < 0)
        return; /* there is nowhere else to say it */
}

/* Judges by the error of opening the doorbell. A FIFO without a reader is proof. If the doorbell is
 * out of reach, as after chroot or with no descriptor to spare, the pid must do. */
static bool collector_is_gone(int error)
{
    if (error == ENXIO)
        return true;
    return collector ? kill(collector, 0) < 0 && errno == ESRCH : error == ENOENT;
}

bool collector_is_there(void)
{
    int check = open_in_session("doorbell", O_WRONLY | O_NONBLOCK);
    if (check >= 0)
        close(check);
    return check >= 0 || !collector_is_gone(errno);
}

/* Wakes the collector. False if it is gone. */
bool ring_collector(void)
{
    if (!collector_is_there()) {
        tell_user_once();
        return false;
    }
    /* Being a reader too rules out SIGPIPE. */
    int bell = open_in_session("doorbell", O_RDWR | O_NONBLOCK);
    if (bell >= 0) {
        ssize_t ignored = write(bell, "", 1); /* a full FIFO has been rung already */
        (void)ignored;
        close(bell);
    }
    return true;
}

static PyObject *find_collector(PyObject *module, PyObject *args)
{
    const char *main_path, *guest_path;
    EXCLUDE_OTHERS();
    if (!PyArg_ParseTuple(args, "yyi", &main_path, &guest_path, &collector))
        return NULL;
    snprintf(folder, sizeof folder, "%s", main_path);
    snprintf(guest_folder, sizeof guest_folder, "%s", guest_path);
    Py_RETURN_NONE;
}

static PyObject *ring(PyObject *module, PyObject *unused)
{
    ENTER(thread);
    return PyBool_FromLong(ring_collector());
}

int doorbell_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"find_collector", find_collector, METH_VARARGS, NULL},
        {"ring", ring, METH_NOARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
