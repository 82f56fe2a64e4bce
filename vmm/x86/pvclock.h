/* kvmclock's records in guest memory, and the arithmetic between TSC ticks and nanoseconds.
 * Only the x86_host_tsc functions call a library; nothing else touches a vector register. */
#pragma once

#include "vmm/x86/cpu_state.h"

enum {
    X86_MSR_KVM_WALL_CLOCK = 0x4b564d00,
    X86_MSR_KVM_SYSTEM_TIME = 0x4b564d01,
    X86_MSR_KVM_PV_EOI = 0x4b564d04,
    X86_PVCLOCK_SIZE = 32,
    X86_PVCLOCK_WALL_SIZE = 12,
};

/* The clock's nanoseconds when the machine's TSC reads `tsc`, exactly as a guest works them out.
 * Take the `ns` of a pause from here, and guest time never steps back. */
uint64_t x86_pvclock_ns(const struct x86_clock *clock, uint64_t tsc);

/* Writes one vCPU's record. Give every vCPU the same `clock`, and write all records again when it
 * changes. `was_paused` tells the guest's watchdogs to overlook the gap. */
void x86_pvclock_fill(void *record, const struct x86_clock *clock, uint64_t tsc_adjust,
                      bool was_paused);

/* `zero_unix_ns` is the time of day at which kvmclock read zero. */
void x86_pvclock_fill_wall(void *record, uint64_t zero_unix_ns);

/* Measures the host's TSC against its monotonic clock, in about two milliseconds. */
uint32_t x86_host_tsc_khz(void);

/* Takes the first sample now, so that an x86_host_tsc_khz() that soon follows on the same thread
 * has less time to wait. */
void x86_host_tsc_prepare(void);
