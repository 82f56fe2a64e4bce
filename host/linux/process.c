#include "host/process.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

void host_process_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void host_process_seal_files(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        uv_disable_stdio_inheritance();
}

bool host_process_may_leave_mappings(void)
{
    return true;
}

/* malloc_trim() leaves the top of a thread's heap alone. Only free() shrinks that, past a threshold
 * that glibc may have raised to 64 MiB, and not across the small blocks that it keeps apart. */
void host_process_prepare_trims(void)
{
    enum { THRESHOLD = 4 << 20 };
    mallopt(M_TRIM_THRESHOLD, THRESHOLD);
    mallopt(M_MMAP_THRESHOLD, 2 * THRESHOLD); /* which no longer rises by itself */
    mallopt(M_MXFAST, 0);
}

void host_process_trim_heap(void)
{
    malloc_trim(0);
}
