/* Finds the thread-local variable in which the interpreter keeps the current PyThreadState.
 *
 * Each event needs the running frame, and PyThreadState_Get() costs 2 or 3 ns in a shared libpython.
 * A remembered state could be swapped or freed, but the variable lasts as long as its thread. It is
 * not exported, so it is known by what it holds: the state, and NULL while the thread is detached.
 */
#include "probe.h"

#if PY_VERSION_HEX >= 0x030C0000 && defined(__GLIBC__) && defined(__x86_64__)

#include <link.h>

/* As the ELF ABI has them. `dlinfo` would do too, but it clears the program's `dlerror()`. */
typedef struct {
    unsigned long module, offset;
} TlsIndex;

void *__tls_get_addr(TlsIndex *tls_index);

static TlsIndex variable; /* its module is 0 if it was not found */

static int search_library(struct dl_phdr_info *info, size_t info_size, void *found)
{
    PyThreadState **block = info->dlpi_tls_data, *state = PyThreadState_Get();
    for (int segment = 0; block && segment < info->dlpi_phnum; segment++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[segment];
        if (header->p_type != PT_TLS || header->p_align < sizeof state)
            continue;
        for (size_t index = 0; index < header->p_memsz / sizeof state; index++)
            if (block[index] == state) {
                *(TlsIndex *)found = (TlsIndex){info->dlpi_tls_modid, index * sizeof state};
                return true;
            }
    }
    return false;
}

void state_variable_init(void)
{
    TlsIndex tls_index;
    if (!dl_iterate_phdr(search_library, &tls_index))
        return;
    PyThreadState *state = PyEval_SaveThread();
    if (!*(PyThreadState **)__tls_get_addr(&tls_index))
        variable = tls_index;
    PyEval_RestoreThread(state);
}

PyThreadState **state_variable(void) { return variable.module ? __tls_get_addr(&variable) : NULL; }

#elif PY_VERSION_HEX < 0x030C0000

#define Py_BUILD_CORE
#undef _PyGC_FINALIZED /* The public headers have another. */
#include <internal/pycore_runtime.h>
#undef Py_BUILD_CORE

/* On 3.11 one variable serves all threads, since only the one with the GIL reads it. */
static PyThreadState **variable;

void state_variable_init(void)
{
    PyThreadState **expected = (PyThreadState **)&_PyRuntime.gilstate.tstate_current;
    variable = *expected == PyThreadState_Get() ? expected : NULL;
}

PyThreadState **state_variable(void) { return variable; }

#else

void state_variable_init(void) {}
PyThreadState **state_variable(void) { return NULL; }

#endif
