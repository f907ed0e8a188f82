/* Finds the thread-local variable in which the interpreter keeps the current PyThreadState.
 *
 * Each event needs the running frame, and PyThreadState_Get() costs 2 or 3 ns in a shared libpython.
 * A remembered state could be swapped or freed, but the variable lasts as long as its thread. It is
 * not exported, so it is known by what it holds: the state, and NULL while the thread is detached.
 */
#include "probe.h"

#if PY_VERSION_HEX >= 0x030C0000 && defined(__GLIBC__)

#include <dlfcn.h>
#include <link.h>

typedef struct {
    const char *library; /* empty for the program itself */
    PyThreadState **block;
    size_t index;
} Place;

static void *library;
static size_t variable_index;

static int search_library(struct dl_phdr_info *info, size_t info_size, void *found)
{
    PyThreadState **block = info->dlpi_tls_data, *state = PyThreadState_Get();
    for (int segment = 0; block && segment < info->dlpi_phnum; segment++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[segment];
        if (header->p_type != PT_TLS || header->p_align < sizeof state)
            continue;
        for (size_t index = 0; index < header->p_memsz / sizeof state; index++)
            if (block[index] == state) {
                *(Place *)found = (Place){info->dlpi_name, block, index};
                return true;
            }
    }
    return false;
}

void state_variable_init(void)
{
    Place place;
    if (!dl_iterate_phdr(search_library, &place))
        return;
    PyThreadState *state = PyEval_SaveThread();
    bool follows_the_state = !place.block[place.index];
    PyEval_RestoreThread(state);
    if (follows_the_state) {
        variable_index = place.index;
        library = dlopen(*place.library ? place.library : NULL, RTLD_LAZY | RTLD_NOLOAD);
    }
}

PyThreadState **state_variable(void)
{
    PyThreadState **block = NULL;
    if (library)
        dlinfo(library, RTLD_DI_TLS_DATA, &block);
    return block ? block + variable_index : NULL;
}

#else

void state_variable_init(void) {}
PyThreadState **state_variable(void) { return NULL; }

#endif
