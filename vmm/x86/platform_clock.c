/* The machine's TSC, kvmclock's records, and the alarm for APIC timers. */
#include "vmm/x86/platform.h"
#include "vmm/x86/pvclock.h"

#define LONGEST_WAIT_TICKS (1ull << 40)

uint64_t x86_platform_tsc(const struct x86_platform *platform)
{
    return x86_scaled_tsc(__atomic_load_n(&platform->scale, __ATOMIC_RELAXED),
                          __atomic_load_n(&platform->offset, __ATOMIC_RELAXED));
}

uint64_t x86_platform_host_ns(const struct x86_platform *platform, uint64_t deadline, uint64_t now)
{
    if (deadline == X86_APIC_NEVER)
        return HOST_NEVER;
    uint64_t ticks = deadline > now ? deadline - now : 0;
    if (ticks > LONGEST_WAIT_TICKS)
        ticks = LONGEST_WAIT_TICKS;
    return uv_hrtime() + ticks * 1000000 / platform->anchor.tsc_khz;
}

/* Returns the earliest alarm that is still to come. */
static uint64_t ring_alarms(struct x86_platform *platform, uint64_t now)
{
    uint64_t earliest = X86_APIC_NEVER;
    for (unsigned i = 0; i < platform->count; i++) {
        struct x86_vcpu *vcpu = platform->vcpus[i];
        uint64_t alarm = __atomic_load_n(&vcpu->alarm, __ATOMIC_SEQ_CST);
        if (alarm > now)
            earliest = alarm < earliest ? alarm : earliest;
        else if (__atomic_compare_exchange_n(&vcpu->alarm, &alarm, X86_APIC_NEVER, false,
                                             __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            platform->ops->alert(vcpu);
    }
    return earliest;
}

void x86_platform_run_alarms(void *argument)
{
    struct x86_platform *platform = argument;
    host_thread_want_precise_timers();
    x86_platform_measure_oversleep(platform);
    for (uint64_t before = 0, now; !__atomic_load_n(&platform->ending, __ATOMIC_ACQUIRE);
         before = now) {
        /* Any alarm that is set during the scan then signals us. */
        __atomic_store_n(&platform->next_alarm, X86_APIC_NEVER, __ATOMIC_SEQ_CST);
        now = x86_platform_tsc(platform);
        /* A host that has slept may restart its TSC lower. Every alarm then rings, so that its
         * vCPU can put the clock right. */
        uint64_t next = ring_alarms(platform, now < before ? X86_APIC_NEVER - 1 : now);
        __atomic_store_n(&platform->next_alarm, next, __ATOMIC_SEQ_CST);
        host_event_wait(platform->alarms_changed, x86_platform_host_ns(platform, next, now));
    }
}

void x86_vcpu_set_alarm(struct x86_vcpu *vcpu, uint64_t deadline)
{
    struct x86_platform *platform = vcpu->platform;
    int64_t adjust = (int64_t)vcpu->x86.r.msr.tsc_adjust;
    uint64_t alarm = deadline;
    if (deadline != X86_APIC_NEVER && __builtin_sub_overflow(deadline, adjust, &alarm))
        alarm = adjust > 0 ? 0 : X86_APIC_NEVER;
    if (alarm == __atomic_load_n(&vcpu->alarm, __ATOMIC_RELAXED))
        return;
    __atomic_store_n(&vcpu->alarm, alarm, __ATOMIC_SEQ_CST);
    if (alarm < __atomic_load_n(&platform->next_alarm, __ATOMIC_SEQ_CST)) {
        platform->ops->before_library(vcpu);
        host_event_signal(platform->alarms_changed);
    }
}

/* NULL for a record that is not wholly in RAM. */
static uint8_t *find_record(struct x86_vcpu *vcpu, uint64_t address, unsigned size)
{
    const struct x86_platform_ops *ops = vcpu->platform->ops;
    uint8_t *first = ops->ram(vcpu, address, true);
    return first && ops->ram(vcpu, address + size - 1, true) == first + size - 1 ? first : NULL;
}

void x86_vcpu_update_clock(struct x86_vcpu *vcpu, bool was_paused)
{
    const struct x86_platform *platform = vcpu->platform;
    const struct x86_msrs *msrs = &vcpu->x86.r.msr;
    uint64_t address = msrs->kvm_system_time - 1;
    vcpu->tsc_scale = platform->scale;
    vcpu->tsc_offset = __atomic_load_n(&platform->offset, __ATOMIC_RELAXED) + msrs->tsc_adjust;
    uint8_t *record = platform->scale && msrs->kvm_system_time & 1
                          ? find_record(vcpu, address, X86_PVCLOCK_SIZE)
                          : NULL;
    if (!record)
        return;
    x86_pvclock_fill(record, &platform->anchor, msrs->tsc_adjust, was_paused);
    platform->ops->ram_written(vcpu, address, X86_PVCLOCK_SIZE);
}

void x86_vcpu_write_wall_clock(struct x86_vcpu *vcpu)
{
    const struct x86_platform *platform = vcpu->platform;
    uint64_t address = vcpu->x86.r.msr.kvm_wall_clock;
    uint8_t *record = find_record(vcpu, address, X86_PVCLOCK_WALL_SIZE);
    uv_timeval64_t now;
    if (!address || !record || uv_gettimeofday(&now) != 0)
        return;
    x86_pvclock_fill_wall(record,
                          now.tv_sec * 1000000000 + now.tv_usec * 1000ll -
                              x86_pvclock_ns(&platform->anchor, x86_platform_tsc(platform)));
    platform->ops->ram_written(vcpu, address, X86_PVCLOCK_WALL_SIZE);
}

/* Makes the machine's TSC read `tsc` now. */
static void restart(struct x86_platform *platform, uint64_t scale, uint64_t tsc)
{
    __atomic_store_n(&platform->scale, scale, __ATOMIC_RELAXED);
    __atomic_store_n(&platform->offset, tsc - x86_scaled_tsc(scale, 0), __ATOMIC_RELAXED);
    for (unsigned i = 0; i < platform->count; i++)
        x86_vcpu_update_clock(platform->vcpus[i], true);
}

void x86_platform_set_clock(struct x86_platform *platform, const struct x86_clock *clock)
{
    platform->anchor = *clock;
    platform->apics.tsc_khz = clock->tsc_khz;
    restart(platform, 0, clock->tsc);
}

void x86_platform_get_clock(struct x86_platform *platform, struct x86_clock *clock)
{
    clock->tsc = x86_platform_tsc(platform);
    clock->ns = x86_pvclock_ns(&platform->anchor, clock->tsc);
    clock->tsc_khz = platform->anchor.tsc_khz;
}

void x86_platform_pause(struct x86_platform *platform, uint64_t tsc)
{
    restart(platform, 0, tsc);
    /* The flag that offers to skip an EOI is in memory, which is saved first. */
    for (unsigned i = 0; i < platform->count; i++)
        x86_vcpu_update_pv_eoi(platform->vcpus[i]);
}

void x86_platform_resume(struct x86_platform *platform)
{
    restart(platform,
            ((uint64_t)platform->anchor.tsc_khz << X86_TSC_SCALE_BITS) / platform->host_khz,
            x86_platform_tsc(platform));
}
