/* What this process's cgroup, job or CPU set allows. */
#pragma once

#include <stdint.h>

/* Each is 0 where there is no limit. */
struct host_limits {
    uint64_t memory;
    unsigned cpus; /* a share of one is rounded up */
};

struct host_limits host_limits_read(void);
