#include "host/lock.h"

#include <errno.h>
#include <sys/file.h>

const bool host_locks_pass_with_files = true;

bool host_file_lock(uv_file file, bool exclusive)
{
    /* Any other failure is a file system without locks, which is no reason to refuse. */
    return flock(file, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}
