#include "vmm/soft/clock.h"

#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/pvclock.h"

#define LONGEST_WAIT_TICKS (1ull << 40)

static uint64_t machine_tsc(struct soft_clock *clock)
{
    return soft_scaled_tsc(__atomic_load_n(&clock->scale, __ATOMIC_RELAXED),
                           __atomic_load_n(&clock->offset, __ATOMIC_RELAXED));
}

uint64_t soft_clock_host_ns(const struct soft_clock *clock, uint64_t deadline, uint64_t now)
{
    if (deadline == X86_APIC_NEVER)
        return HOST_NEVER;
    uint64_t ticks = deadline > now ? deadline - now : 0;
    if (ticks > LONGEST_WAIT_TICKS)
        ticks = LONGEST_WAIT_TICKS;
    return uv_hrtime() + ticks * 1000000 / clock->anchor.tsc_khz;
}

/* Returns the earliest alarm that is still to come. */
static uint64_t ring_alarms(struct soft *soft, uint64_t now)
{
    uint64_t earliest = X86_APIC_NEVER;
    for (unsigned i = 0; i < soft->cpu_count; i++) {
        struct soft_cpu *cpu = soft->cpus[i];
        uint64_t alarm = __atomic_load_n(&cpu->alarm, __ATOMIC_SEQ_CST);
        if (alarm > now)
            earliest = alarm < earliest ? alarm : earliest;
        else if (__atomic_compare_exchange_n(&cpu->alarm, &alarm, X86_APIC_NEVER, false,
                                             __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            soft_tell(cpu, 0);
    }
    return earliest;
}

static void run_alarms(void *argument)
{
    struct soft *soft = argument;
    struct soft_clock *clock = &soft->clock;
    host_thread_want_precise_timers();
    while (!__atomic_load_n(&clock->ending, __ATOMIC_ACQUIRE)) {
        /* Any alarm that is set during the scan then signals us. */
        __atomic_store_n(&clock->next_alarm, X86_APIC_NEVER, __ATOMIC_SEQ_CST);
        uint64_t now = machine_tsc(clock), next = ring_alarms(soft, now);
        __atomic_store_n(&clock->next_alarm, next, __ATOMIC_SEQ_CST);
        host_event_wait(clock->changed, soft_clock_host_ns(clock, next, now));
    }
}

void soft_clock_set_alarm(struct soft_cpu *cpu, uint64_t deadline)
{
    struct soft_clock *clock = &cpu->soft->clock;
    uint64_t alarm = deadline;
    if (deadline != X86_APIC_NEVER &&
        __builtin_sub_overflow(deadline, (int64_t)cpu->x86.r.msr.tsc_adjust, &alarm))
        alarm = (int64_t)cpu->x86.r.msr.tsc_adjust > 0 ? 0 : X86_APIC_NEVER;
    if (alarm == __atomic_load_n(&cpu->alarm, __ATOMIC_RELAXED))
        return;
    __atomic_store_n(&cpu->alarm, alarm, __ATOMIC_SEQ_CST);
    if (alarm < __atomic_load_n(&clock->next_alarm, __ATOMIC_SEQ_CST)) {
        soft_fpu_release(cpu);
        host_event_signal(clock->changed);
    }
}

bool soft_clock_init(struct soft *soft, struct error *error)
{
    struct soft_clock *clock = &soft->clock;
    clock->host_khz = x86_host_tsc_khz();
    clock->anchor.tsc_khz = clock->host_khz;
    clock->changed = host_event_create();
    clock->started = clock->changed && uv_thread_create(&clock->thread, run_alarms, soft) == 0;
    return clock->started || error_set(error, "out_of_memory", "cannot start the timer thread");
}

void soft_clock_destroy(struct soft *soft)
{
    struct soft_clock *clock = &soft->clock;
    if (clock->started) {
        __atomic_store_n(&clock->ending, true, __ATOMIC_RELEASE);
        host_event_signal(clock->changed);
        uv_thread_join(&clock->thread);
    }
    if (clock->changed)
        host_event_destroy(clock->changed);
}

/* NULL for a record that is not wholly in RAM. */
static uint8_t *find_record(struct soft_cpu *cpu, uint64_t address, unsigned size)
{
    uint8_t *first = soft_memory(cpu, address, true);
    return first && soft_memory(cpu, address + size - 1, true) == first + size - 1 ? first : NULL;
}

void soft_clock_update_cpu(struct soft_cpu *cpu, bool was_paused)
{
    const struct soft_clock *clock = &cpu->soft->clock;
    const struct x86_msrs *msrs = &cpu->x86.r.msr;
    uint64_t address = msrs->kvm_system_time - 1;
    cpu->tsc_scale = clock->scale;
    cpu->tsc_offset = clock->offset + msrs->tsc_adjust;
    uint8_t *record = clock->scale && msrs->kvm_system_time & 1
                          ? find_record(cpu, address, X86_PVCLOCK_SIZE)
                          : NULL;
    if (!record)
        return;
    x86_pvclock_fill(record, &clock->anchor, msrs->tsc_adjust, was_paused);
    soft_report_write(cpu->soft, address, X86_PVCLOCK_SIZE);
}

void soft_clock_write_wall(struct soft_cpu *cpu)
{
    struct soft_clock *clock = &cpu->soft->clock;
    uint64_t address = cpu->x86.r.msr.kvm_wall_clock;
    uint8_t *record = find_record(cpu, address, X86_PVCLOCK_WALL_SIZE);
    uv_timeval64_t now;
    if (!address || !record || uv_gettimeofday(&now) != 0)
        return;
    x86_pvclock_fill_wall(record, now.tv_sec * 1000000000 + now.tv_usec * 1000ll -
                                      x86_pvclock_ns(&clock->anchor, machine_tsc(clock)));
    soft_report_write(cpu->soft, address, X86_PVCLOCK_WALL_SIZE);
}

/* Makes the machine's TSC read `tsc` now. */
static void restart(struct soft *soft, uint64_t scale, uint64_t tsc)
{
    __atomic_store_n(&soft->clock.scale, scale, __ATOMIC_RELAXED);
    __atomic_store_n(&soft->clock.offset, tsc - soft_scaled_tsc(scale, 0), __ATOMIC_RELAXED);
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_clock_update_cpu(soft->cpus[i], true);
}

void soft_clock_set(struct soft *soft, const struct x86_clock *clock)
{
    soft->clock.anchor = *clock;
    soft->apics.tsc_khz = clock->tsc_khz;
    restart(soft, 0, clock->tsc);
}

void soft_clock_get(struct soft *soft, struct x86_clock *clock)
{
    clock->tsc = machine_tsc(&soft->clock);
    clock->ns = x86_pvclock_ns(&soft->clock.anchor, clock->tsc);
    clock->tsc_khz = soft->clock.anchor.tsc_khz;
}

void soft_clock_pause(struct soft *soft)
{
    restart(soft, 0, machine_tsc(&soft->clock));
}

void soft_clock_resume(struct soft *soft)
{
    struct soft_clock *clock = &soft->clock;
    restart(soft, ((uint64_t)clock->anchor.tsc_khz << SOFT_TSC_SCALE_BITS) / clock->host_khz,
            machine_tsc(clock));
}
