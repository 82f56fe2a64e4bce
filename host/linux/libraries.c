/* packaging/lazy_imports.py makes a stub for each function, which jumps through a slot. Until the
 * library is loaded, its slots lead to library_load_and_call in library_call.S. */
#include "host/libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { EXIT_NO_LIBRARY = 127 }; /* as the system's loader has it */

struct import {
    const char *name, *version; /* the version may be empty */
};

struct library {
    const char *file;
    size_t count;
    const struct import *imports;
    void *_Atomic *slots; /* in pages of their own */
    bool is_loaded;
};

/* The linker's bounds of the section. A program that is linked as usual has none. */
extern struct library first_library[] __asm__("__start_berth_libraries") __attribute__((weak));
extern struct library libraries_end[] __asm__("__stop_berth_libraries") __attribute__((weak));

static bool slots_fill(struct library *library)
{
    void *handle = dlopen(library->file, RTLD_NOW);
    if (!handle)
        return false;
    for (size_t i = 0; i < library->count; i++) {
        const struct import *import = &library->imports[i];
        void *function = *import->version ? dlvsym(handle, import->name, import->version)
                                          : dlsym(handle, import->name);
        if (!function)
            return false;
        library->slots[i] = function;
    }
    /* Read-only from now on, like the linker's own table. */
    mprotect((void *)library->slots, library->count * sizeof *library->slots, PROT_READ);
    return true;
}

static bool library_load(struct library *library, struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = library->is_loaded || slots_fill(library);
    library->is_loaded = ok;
    pthread_mutex_unlock(&lock);
    return ok || error_set(error, ERR_FILE_NOT_FOUND,
                           "cannot load %s (%s); install the package that has it", library->file,
                           dlerror());
}

/* For library_call.S. The function that was called has no way to report this failure. */
void library_require(struct library *library)
{
    int callers_errno = errno;
    struct error error;
    if (!library_load(library, &error)) {
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.message);
        _exit(EXIT_NO_LIBRARY);
    }
    errno = callers_errno;
}

bool host_libraries_load(struct error *error)
{
    for (struct library *library = first_library; library != libraries_end; library++)
        if (!library_load(library, error))
            return false;
    return true;
}
