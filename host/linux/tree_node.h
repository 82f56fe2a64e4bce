/* What the Linux files behind host/tree.h share. */
#pragma once

#include <errno.h>

#include "host/tree.h"

struct tree_node {
    int descriptor;
};

static inline int tree_outcome(int64_t result)
{
    return result < 0 ? -errno : 0;
}

/* The same for a change of mode or times, which some file systems do not have. */
static inline int tree_attribute_outcome(int result)
{
    return result == 0 || errno == EPERM || errno == ENOTSUP || errno == ENOSYS ? 0 : -errno;
}

/* The process has one temporary name at a time, which is removed if a signal ends the process. This
 * chooses the name, and the caller makes the file. */
const char *tree_temporary_begin(int folder);
int tree_temporary_rename(const char *name); /* which ends it, on success */
void tree_temporary_remove(void);            /* if there is one */
