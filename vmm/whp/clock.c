/* The guest reads the hypervisor's TSC. APIC timers go by a copy that is worked out from the
 * host's, which costs no call, and is checked against the real one now and then. */
#include "vmm/whp/whp.h"

/* A saved frequency this close to the host's is the host's, as measured by another engine. */
enum { TSC_TOLERANCE_PPM = 500, MS_BETWEEN_CHECKS = 100 };

/* The register's value is stale at once, so it never stays in the cache. */
static uint64_t tsc_read(struct whp_cpu *cpu)
{
    cpu->tsc = x86_vcpu_tsc(&cpu->vcpu);
    whp_fetch(cpu, WHP_ONE(WHP_TSC));
    cpu->cache.present &= ~WHP_ONE(WHP_TSC);
    return cpu->tsc;
}

/* Moves the copy no further than the reading proves necessary, so a slow call does no harm. */
static void copy_correct(struct whp_cpu *cpu)
{
    struct x86_vcpu *vcpu = &cpu->vcpu;
    uint64_t before = x86_vcpu_tsc(vcpu), real = tsc_read(cpu), after = x86_vcpu_tsc(vcpu);
    cpu->tsc_checked = __builtin_ia32_rdtsc();
    if ((int64_t)(real - before) < 0)
        vcpu->tsc_offset += real - before;
    else if ((int64_t)(real - after) > 0)
        vcpu->tsc_offset += real - after;
    __atomic_store_n(&vcpu->platform->offset, vcpu->tsc_offset - vcpu->x86.r.msr.tsc_adjust,
                     __ATOMIC_RELAXED);
}

/* A scaled TSC drifts from its copy, and a host that has slept may have moved either. A host's TSC
 * that has restarted lower makes the difference wrap, and so counts as a long time. */
void whp_clock_keep_in_step(struct whp_cpu *cpu)
{
    uint64_t elapsed = __builtin_ia32_rdtsc() - cpu->tsc_checked;
    bool is_being_set = cpu->cache.forced & WHP_ONE(WHP_TSC);
    if (elapsed > (uint64_t)cpu->whp->platform.host_khz * MS_BETWEEN_CHECKS && !is_being_set)
        copy_correct(cpu);
}

void whp_pause(struct engine *engine)
{
    struct whp *whp = whp_of(engine);
    if (!whp->platform.scale)
        return;
    whp->api.SuspendPartitionTime(whp->partition);
    uint64_t latest = x86_platform_tsc(&whp->platform);
    for (struct whp_cpu *cpu = whp->cpus; cpu < whp->cpus + whp->config.cpus; cpu++) {
        uint64_t tsc = tsc_read(cpu) - cpu->vcpu.x86.r.msr.tsc_adjust;
        latest = (int64_t)(tsc - latest) > 0 ? tsc : latest;
    }
    x86_platform_pause(&whp->platform, latest);
}

/* TSCs that are set while time is suspended start together. */
bool whp_resume(struct engine *engine, struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct whp_cpu *end = whp->cpus + whp->config.cpus;
    if (whp->platform.scale)
        return true;
    for (struct whp_cpu *cpu = whp->cpus; cpu < end; cpu++) {
        cpu->tsc = x86_vcpu_tsc(&cpu->vcpu);
        whp_overwrite(cpu, WHP_ONE(WHP_TSC));
        whp_flush(cpu);
        cpu->cache.present &= ~WHP_ONE(WHP_TSC);
        if (whp_take_failure(cpu, error))
            return false;
    }
    if (!whp_check(whp->api.ResumePartitionTime(whp->partition), "start the clock", error))
        return false;
    x86_platform_resume(&whp->platform);
    for (struct whp_cpu *cpu = whp->cpus; cpu < end; cpu++)
        copy_correct(cpu);
    return true;
}

void whp_get_clock(struct engine *engine, struct x86_clock *clock)
{
    x86_platform_get_clock(&whp_of(engine)->platform, clock);
}

bool whp_set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct x86_clock taken = *clock;
    uint64_t from = whp->platform.anchor.tsc_khz, to = clock->tsc_khz;
    if ((from > to ? from - to : to - from) * 1000000 / to < TSC_TOLERANCE_PPM) {
        taken.tsc_khz = from;
    } else {
        /* Only a new partition takes another frequency. */
        doorbells_forget(&whp->doorbells);
        whp_partition_close(whp);
        if (!whp_partition_open(whp, to, error) || !whp_map_again(whp, error))
            return false;
    }
    x86_platform_set_clock(&whp->platform, &taken);
    return true;
}
