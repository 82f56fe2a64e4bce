#include "host/limits.h"

#include <uv.h>

enum { WHOLE_RATE = 10000 }; /* of all the host's CPUs */

struct host_limits host_limits_read(void)
{
    struct host_limits limits = {0};
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job;
    if (QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &job, sizeof job,
                                  NULL) &&
        job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_JOB_MEMORY)
        limits.memory = job.JobMemoryLimit;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION cpu;
    if (QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &cpu, sizeof cpu,
                                  NULL) &&
        cpu.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP)
        limits.cpus = (cpu.CpuRate * uv_available_parallelism() + WHOLE_RATE - 1) / WHOLE_RATE;
    return limits;
}
