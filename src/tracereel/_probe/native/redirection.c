/* Redirecting the calls that loaded libraries make of a few functions, such as malloc.
 *
 * A library calls another's function through a slot that the loader fills, and those slots are
 * rewritten. Unlike LD_PRELOAD, that works in a running program and does not reach its children.
 */
#include "allocations.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <unistd.h>

/* Compilers without this attribute make the jump too, from -O2 up. */
#if __has_attribute(musttail)
#define MUST_JUMP __attribute__((musttail))
#else
#define MUST_JUMP
#endif

#define MOST_EXTENTS 4096

typedef struct dl_phdr_info Library;
typedef void Visit(const Library *library, const char *name, void **slot, bool is_call, void *argument);

static const Redirect *redirects;
static size_t redirect_count;
static void *(*real_dlsym)(void *, const char *);
static int (*real_dlclose)(void *);

static pthread_mutex_t rewriting = PTHREAD_MUTEX_INITIALIZER;
/* The loader's counts at the last pass, how many libraries that covered, and where those lie. */
static _Atomic unsigned long long seen_changes;
static unsigned long long seen_unloads;
static _Atomic size_t rewritten_libraries;
static struct {
    _Atomic uintptr_t start, end;
} extents[MOST_EXTENTS];
/* Since that pass. Another library may then have taken the place of one of them. */
static _Atomic bool has_closed;
static _Atomic bool is_redirecting;

static const Elf64_Phdr *segment_at(const Library *library, uint32_t type, const void *address)
{
    for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == type && (uintptr_t)address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return segment;
    return NULL;
}

static uint64_t dynamic_value(const Library *library, int64_t tag)
{
    for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == PT_DYNAMIC)
            for (const Elf64_Dyn *entry = (void *)(library->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++)
                if (entry->d_tag == tag)
                    return entry->d_un.d_val;
    return 0;
}

/* glibc has added the library's base to most of these, and musl to none. */
static const void *dynamic_pointer(const Library *library, int64_t tag)
{
    uintptr_t value = dynamic_value(library, tag);
    return (void *)(value && value < library->dlpi_addr ? library->dlpi_addr + value : value);
}

static void visit_table(const Library *library, int64_t table_tag, int64_t size_tag, Visit *visit, void *argument)
{
    const Elf64_Rela *table = dynamic_pointer(library, table_tag);
    const Elf64_Sym *symbols = dynamic_pointer(library, DT_SYMTAB);
    const char *names = dynamic_pointer(library, DT_STRTAB);
    size_t count = table && symbols && names ? dynamic_value(library, size_tag) / sizeof *table : 0;
    for (const Elf64_Rela *entry = table; count--; entry++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
        if (symbol != symbols && symbol->st_shndx == SHN_UNDEF && !entry->r_addend)
            visit(library, names + symbol->st_name, (void **)(library->dlpi_addr + entry->r_offset),
                  table_tag == DT_JMPREL, argument);
    }
}

/* Visits each slot that holds the address of another library's symbol. */
static void visit_imports(const Library *library, Visit *visit, void *argument)
{
    visit_table(library, DT_RELA, DT_RELASZ, visit, argument);
    if (dynamic_value(library, DT_PLTREL) == DT_RELA)
        visit_table(library, DT_JMPREL, DT_PLTRELSZ, visit, argument);
}

static void write_slot(const Library *library, void **slot, void *value)
{
    const Elf64_Phdr *segment = segment_at(library, PT_LOAD, slot);
    if (!segment || !(segment->p_flags & PF_W))
        return;
    /* After loading, the loader makes the whole pages of this segment read-only. */
    size_t page_size = (size_t)getpagesize();
    char *page = (char *)slot - (uintptr_t)slot % page_size;
    bool is_protected = segment_at(library, PT_GNU_RELRO, page + page_size - 1);
    if (is_protected && mprotect(page, page_size, PROT_READ | PROT_WRITE) < 0)
        return;
    STORE_RELEASE(*slot, value);
    if (is_protected)
        mprotect(page, page_size, PROT_READ);
}

static void *hook_dlsym(void *handle, const char *name);

static int hook_dlclose(void *handle)
{
    int result = real_dlclose(handle);
    has_closed = true;
    return result;
}

/* Until its first use, a call's slot may lead to a stub. */
static bool is_unbound(const Library *library, void **slot, bool is_call)
{
    return is_call && segment_at(library, PT_LOAD, *slot);
}

/* With RTLD_DEEPBIND, a library may have another allocator than the program's. */
static void notice_other_binding(const Library *library, const char *name, void **slot, bool is_call, void *binds_elsewhere)
{
    for (const Redirect *redirect = redirects; is_call && redirect < redirects + redirect_count; redirect++)
        if (*name == *redirect->name && !strcmp(name, redirect->name) && *slot != *redirect->original
            && *slot != redirect->hook && !is_unbound(library, slot, is_call))
            *(bool *)binds_elsewhere = true;
}

/* NULL unless this is a slot to rewrite. */
static const Redirect *redirect_of(const char *name, void **slot)
{
    static const Redirect own[] = {{"dlsym", hook_dlsym, (void **)&real_dlsym},
                                   {"dlclose", hook_dlclose, (void **)&real_dlclose}};
    for (size_t index = 0; index < redirect_count + sizeof own / sizeof *own; index++) {
        const Redirect *redirect = index < redirect_count ? &redirects[index] : &own[index - redirect_count];
        if (*name == *redirect->name && !strcmp(name, redirect->name))
            return *redirect->original && !((uintptr_t)slot % sizeof *slot) ? redirect : NULL;
    }
    return NULL;
}

static void redirect_slot(const Library *library, const char *name, void **slot, bool is_call, void *binds_elsewhere)
{
    const Redirect *redirect = redirect_of(name, slot);
    /* Any other value is someone's choice. */
    if (redirect && (*slot == *redirect->original || (!*(bool *)binds_elsewhere && is_unbound(library, slot, is_call))))
        write_slot(library, slot, redirect->hook);
}

static void restore_slot(const Library *library, const char *name, void **slot, bool is_call, void *unused)
{
    const Redirect *redirect = redirect_of(name, slot);
    if (redirect && *slot == redirect->hook)
        write_slot(library, slot, *redirect->original);
}

static void note_extent(const Library *library, size_t index)
{
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD) {
            start = Py_MIN(start, library->dlpi_addr + segment->p_vaddr);
            end = Py_MAX(end, library->dlpi_addr + segment->p_vaddr + segment->p_memsz);
        }
    if (index < MOST_EXTENTS) {
        extents[index].start = start;
        extents[index].end = end;
    }
}

static bool is_in_rewritten_library(uintptr_t address)
{
    size_t count = has_closed ? 0 : rewritten_libraries;
    for (size_t index = 0; index < Py_MIN(count, MOST_EXTENTS); index++)
        if (extents[index].start <= address && address < extents[index].end)
            return true;
    return false;
}

typedef struct {
    unsigned long long changes;
    size_t position;
} Pass;

static unsigned long long loads_and_unloads(const Library *any) { return any->dlpi_adds + any->dlpi_subs; }

static int count_changes(Library *library, size_t size, void *pass)
{
    ((Pass *)pass)->changes = loads_and_unloads(library);
    return true;
}

static int redirect_library(Library *library, size_t size, void *argument)
{
    Pass *pass = argument;
    if (loads_and_unloads(library) != pass->changes)
        return true;
    pthread_mutex_lock(&rewriting);
    if (library->dlpi_subs != seen_unloads) {
        seen_unloads = library->dlpi_subs;
        rewritten_libraries = 0;
    }
    if (pass->position++ == rewritten_libraries && is_redirecting) {
        bool binds_elsewhere = false;
        visit_imports(library, notice_other_binding, &binds_elsewhere);
        if (!segment_at(library, PT_LOAD, &redirects))
            visit_imports(library, redirect_slot, &binds_elsewhere);
        note_extent(library, rewritten_libraries);
        rewritten_libraries++;
    }
    pthread_mutex_unlock(&rewriting);
    return false;
}

static void redirect_new_libraries(void)
{
    int error = errno;
    has_closed = false;
    for (Pass pass = {0}; dl_iterate_phdr(count_changes, &pass), pass.changes != seen_changes; pass.position = 0) {
        /* A library is listed before its slots are filled. This waits for another thread's dlopen. */
        dladdr(&redirects, &(Dl_info){0});
        if (!dl_iterate_phdr(redirect_library, &pass))
            seen_changes = pass.changes;
    }
    errno = error;
}

/* A pass takes the lock on the list of libraries, as dlopen does and dlsym does not. Its holder may
 * be waiting for our GIL, as threadpoolctl does, and a child of fork would inherit it locked. */
static __attribute__((noinline)) void *look_up(void *handle, const char *name)
{
    void *found = real_dlsym(handle, name);
    if (!found || !is_redirecting)
        return found;
    if (!is_in_rewritten_library((uintptr_t)found))
        redirect_new_libraries();
    /* ctypes and cffi call what they find here, and a `free` without its hook would leave a false leak. */
    for (const Redirect *redirect = redirects; redirect < redirects + redirect_count; redirect++)
        if (found == *redirect->original && !strcmp(name, redirect->name))
            return redirect->hook;
    return found;
}

/* A library that is loaded later is entered through dlsym. A hook on dlopen would come as early, but
 * would change where libraries are searched, which depends on the caller. So does the meaning of
 * RTLD_NEXT, but here that call is a jump, and leaves the caller as it was. */
static void *hook_dlsym(void *handle, const char *name)
{
    if (handle != RTLD_NEXT && handle != RTLD_DEFAULT)
        return look_up(handle, name);
    MUST_JUMP return real_dlsym(handle, name);
}

static void cross_out(const Library *library, const char *name, void **slot, bool is_call, void *wanted)
{
    if (*(const char **)wanted && !strcmp(name, *(const char **)wanted))
        *(const char **)wanted = NULL;
}

static int first_library(Library *library, size_t size, void *copy)
{
    *(Library *)copy = (Library){library->dlpi_addr, NULL, library->dlpi_phdr, library->dlpi_phnum};
    return true;
}

/* For a program at a fixed address, dlsym may give the program's own stub, which leads to our hook. */
static void *find_definition(const char *name)
{
    Library program;
    dl_iterate_phdr(first_library, &program);
    void *found = dlsym(RTLD_DEFAULT, name);
    const char *not_imported = name;
    if (segment_at(&program, PT_LOAD, found))
        visit_imports(&program, cross_out, &not_imported);
    if (not_imported)
        return found;
    struct link_map *map;
    if (dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &map) < 0)
        return NULL;
    while ((map = map->l_next)) {
        void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        found = library ? dlsym(library, name) : NULL;
        if (library)
            dlclose(library);
        Dl_info owner;
        if (found && dladdr(found, &owner) && !strcmp(owner.dli_fname, map->l_name))
            return found;
    }
    return NULL;
}

static void unlock_in_child(void) { pthread_mutex_init(&rewriting, NULL); }

void redirect_calls(const Redirect *wanted, size_t count)
{
    for (size_t index = 0; index < count; index++)
        *wanted[index].original = find_definition(wanted[index].name);
    real_dlsym = find_definition("dlsym");
    real_dlclose = find_definition("dlclose");
    dlerror();
    if (!redirects)
        pthread_atfork(NULL, NULL, unlock_in_child);
    redirects = wanted;
    redirect_count = count;
    seen_changes = rewritten_libraries = 0;
    is_redirecting = true;
    redirect_new_libraries();
}

static int restore_library(Library *library, size_t size, void *unused)
{
    pthread_mutex_lock(&rewriting);
    visit_imports(library, restore_slot, NULL);
    pthread_mutex_unlock(&rewriting);
    return false;
}

void restore_calls(void)
{
    is_redirecting = false;
    dl_iterate_phdr(restore_library, NULL);
}
