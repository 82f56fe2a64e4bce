#include "host/lock.h"

#include <errno.h>
#include <sys/file.h>

#include "host/linux/spawning.h"

const bool host_locks_pass_with_files = true;

/* Any failure but a conflict is a file system without locks, which is no reason to refuse. */
static bool lock_take(uv_file file, bool exclusive)
{
    return flock(file, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool host_file_lock(uv_file file, bool exclusive)
{
    if (lock_take(file, exclusive))
        return true;
    /* The holder may be a worker that is just being started, and still has a copy of a descriptor
     * that this process has closed. */
    spawning_await();
    return lock_take(file, exclusive);
}
