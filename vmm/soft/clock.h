/* The guest's TSC, which is the host's scaled and shifted, and the alarm for APIC timers. */
#pragma once

#include <uv.h>

#include "vmm/soft/cpu.h"

enum { SOFT_TSC_SCALE_BITS = 32 };

struct soft_clock {
    struct x86_clock anchor; /* what kvmclock's records count from */
    uint64_t scale, offset;  /* the scale is zero while the machine is paused */
    uint32_t host_khz;

    /* A halted vCPU keeps its own time. This thread interrupts the running ones. */
    uv_thread_t thread;
    struct host_event *changed;
    uint64_t next_alarm;
    bool started, ending;
};

static inline uint64_t soft_scaled_tsc(uint64_t scale, uint64_t offset)
{
    return (uint64_t)((unsigned __int128)__builtin_ia32_rdtsc() * scale >> SOFT_TSC_SCALE_BITS) +
           offset;
}

static inline uint64_t soft_tsc(const struct soft_cpu *cpu)
{
    return soft_scaled_tsc(cpu->tsc_scale, cpu->tsc_offset);
}

bool soft_clock_init(struct soft *soft, struct error *error);
void soft_clock_destroy(struct soft *soft);
void soft_clock_set(struct soft *soft, const struct x86_clock *clock);
void soft_clock_get(struct soft *soft, struct x86_clock *clock);
void soft_clock_pause(struct soft *soft);
void soft_clock_resume(struct soft *soft);

/* Follows a change of the clock, or of the vCPU's TSC adjustment or kvmclock MSR. */
void soft_clock_update_cpu(struct soft_cpu *cpu, bool was_paused);
void soft_clock_write_wall(struct soft_cpu *cpu);

/* `deadline` is by the vCPU's TSC, or X86_APIC_NEVER. */
void soft_clock_set_alarm(struct soft_cpu *cpu, uint64_t deadline);

/* The host's time at which a TSC that reads `now` reaches `deadline`. Calls a library. */
uint64_t soft_clock_host_ns(const struct soft_clock *clock, uint64_t deadline, uint64_t now);
