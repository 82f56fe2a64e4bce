/* The whp engine behind vmm/engine.h. */
#include <stdlib.h>

#include "host/pages.h"
#include "vmm/whp/whp.h"
#include "vmm/x86/pvclock.h"

static bool probe(struct error *why_not)
{
    struct host_whp api;
    return whp_load(&api, why_not);
}

static void destroy(struct engine *engine)
{
    struct whp *whp = whp_of(engine);
    doorbells_stop(&whp->doorbells);
    host_whp_bells_close(&whp->bells);
    x86_platform_destroy(&whp->platform);
    whp_partition_close(whp);
    for (unsigned i = 0; i < whp->slot_count; i++)
        whp_slot_free(&whp->slots[i]);
    free(whp->xsave);
    uv_mutex_destroy(&whp->xsave_lock);
    uv_rwlock_destroy(&whp->slots_lock);
    host_pages_free(whp, sizeof *whp);
}

static uint32_t host_khz(const struct host_whp *api)
{
    WHV_CAPABILITY hz;
    whp_capability(api, WHvCapabilityCodeProcessorClockFrequency, &hz);
    return hz.ProcessorClockFrequency ? (hz.ProcessorClockFrequency + 500) / 1000
                                      : x86_host_tsc_khz();
}

static struct engine *create(const struct engine_config *config, struct error *error)
{
    struct whp *whp = host_pages_allocate(sizeof *whp);
    if (!whp) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the whp engine");
        return NULL;
    }
    whp->engine.ops = &whp_engine;
    whp->config = *config;
    whp->has_extras = !(config->fallbacks & ENGINE_NO_EXTRAS);
    uv_rwlock_init(&whp->slots_lock);
    uv_mutex_init(&whp->xsave_lock);
    whp->platform.ops = &whp_platform_ops;
    for (struct whp_cpu *cpu = whp->cpus; cpu < whp->cpus + config->cpus; cpu++) {
        cpu->whp = whp;
        cpu->vcpu.x86.ops = &whp_cpu_ops;
        whp->platform.vcpus[whp->platform.count++] = &cpu->vcpu;
    }
    if (whp_load(&whp->api, error) &&
        x86_platform_init(&whp->platform, config, host_khz(&whp->api), error) &&
        whp_partition_open(whp, 0, error) && whp_doorbells_start(whp, error))
        return &whp->engine;
    destroy(&whp->engine);
    return NULL;
}

static void forget_doorbells(struct engine *engine)
{
    doorbells_forget(&whp_of(engine)->doorbells);
}

static void send_msi(struct engine *engine, struct engine_msi msi)
{
    x86_apic_bus_send_msi(&whp_of(engine)->platform.apics, msi);
}

static void set_pic_output(struct engine *engine, bool level)
{
    x86_apic_bus_set_pic_output(&whp_of(engine)->platform.apics, level);
}

static void counters(struct engine *engine, engine_counter_visitor *visit, void *context)
{
    const struct whp *whp = whp_of(engine);
    uint64_t total;
#define VISIT_TOTAL(name)                                                                          \
    total = 0;                                                                                     \
    for (const struct whp_cpu *cpu = whp->cpus; cpu < whp->cpus + whp->config.cpus; cpu++)         \
        total += __atomic_load_n(&cpu->counters.name, __ATOMIC_RELAXED);                           \
    visit(context, #name, total);
    WHP_COUNTERS(VISIT_TOTAL)
    x86_platform_counters(&whp->platform, visit, context);
    visit(context, "doorbells", __atomic_load_n(&whp->doorbells.rung, __ATOMIC_RELAXED));
    if (!whp->has_extras)
        visit(context, "extras_off", 1);
}

const struct engine_ops whp_engine = {
    .name = "whp",
    .probe = probe,
    .limit_features = whp_limit_features,
    .create = create,
    .destroy = destroy,
    .map = whp_map,
    .unmap = whp_unmap,
    .track_writes = whp_track_writes,
    .collect_writes = whp_collect_writes,
    .forget_doorbells = forget_doorbells,
    .run = whp_run,
    .kick = whp_kick,
    .send_msi = send_msi,
    .set_pic_output = set_pic_output,
    .set_ioapic_routes = x86_platform_ignore_routes,
    .pause = whp_pause,
    .resume = whp_resume,
    .get_clock = whp_get_clock,
    .set_clock = whp_set_clock,
    .get_cpu = whp_get_cpu,
    .set_cpu = whp_set_cpu,
    .counters = counters,
};
