#include "host/limits.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/files.h"

#define CGROUPS "/sys/fs/cgroup"

/* The file's first or second number; 0 for "max", -1, and a file that is not there. */
static uint64_t number_read(const char *folder, const char *name, unsigned index)
{
    char words[2][32] = {"", ""};
    FILE *file = fopen(path_join(folder, name).text, "re");
    if (!file)
        return 0;
    (void)!fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    long long number = strtoll(words[index], NULL, 10);
    return number > 0 ? (uint64_t)number : 0;
}

static uint64_t tighter(uint64_t one, uint64_t other)
{
    return !one || (other && other < one) ? other : one;
}

/* Tries the names of cgroup v2 and then those of v1. A folder has only one of the two sets. */
static void group_apply(struct host_limits *limits, const char *folder)
{
    uint64_t memory =
        number_read(folder, "memory.max", 0) ?: number_read(folder, "memory.limit_in_bytes", 0);
    uint64_t quota =
        number_read(folder, "cpu.max", 0) ?: number_read(folder, "cpu.cfs_quota_us", 0);
    uint64_t period =
        number_read(folder, "cpu.max", 1) ?: number_read(folder, "cpu.cfs_period_us", 0);
    if (memory < uv_get_total_memory())
        limits->memory = tighter(limits->memory, memory);
    if (period)
        limits->cpus = (unsigned)tighter(limits->cpus, (quota + period - 1) / period);
}

/* A line is ID:CONTROLLERS:PATH. Each ancestor's limits hold too, and a container may see its own
 * group as the root. */
static void line_apply(struct host_limits *limits, char *line)
{
    line[strcspn(line, "\n")] = '\0';
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line)
        return;
    struct path root = path_join(CGROUPS, controllers);
    for (char *end = line + strlen(line); end; end = strrchr(line, '/')) {
        *end = '\0';
        group_apply(limits, path_join(root.text, *line ? line + 1 : ".").text);
    }
}

struct host_limits host_limits_read(void)
{
    struct host_limits limits = {0};
    if (uv_available_parallelism() < (unsigned)sysconf(_SC_NPROCESSORS_ONLN))
        limits.cpus = uv_available_parallelism();
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return limits;
    for (char line[PATH_LIMIT]; fgets(line, sizeof line, groups);)
        line_apply(&limits, line);
    fclose(groups);
    return limits;
}
