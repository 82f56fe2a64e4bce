/* The soft engine behind vmm/engine.h. */
#include <stdlib.h>

#include "host/pages.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/prepared.h"
#include "vmm/soft/tlb.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/pvclock.h"

static const struct host_mirrors cpu_layout = {
    .plain_size = SOFT_LOOKUPS_OFFSET,
    .period = SOFT_TLB_SLOTS * sizeof(uint64_t),
    .repeats = SOFT_LOOKUP_PAGES / SOFT_TLB_SLOTS,
    .count = X86_PRIVILEGES * sizeof(struct soft_lookup) / (SOFT_LOOKUP_PAGES * sizeof(uint64_t)),
};

static bool probe(struct error *why_not)
{
    struct x86_model model;
    return x86_model_init(&model, 1, &(struct x86_switch){"x86-64-v3", true}, 1, why_not) ||
           error_prefix(why_not, "the soft engine needs an x86-64-v3 CPU");
}

/* Paravirtual spinlocks are off by default: with them Linux makes a call for every unlock, and
 * starts a third fewer processes per second. A switch or a saved state can still turn them on. */
static void limit_features(uint32_t *words)
{
    words[X86_WORD_KVM] &= ~(1u << X86_FEATURE_PV_UNHALT % 32);
}

static void get_clock(struct engine *engine, struct x86_clock *clock)
{
    x86_platform_get_clock(&soft_of(engine)->platform, clock);
}

static bool set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error)
{
    (void)error;
    x86_platform_set_clock(&soft_of(engine)->platform, clock);
    return true;
}

static bool get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                    struct error *error)
{
    struct soft_cpu *cpu = soft_of(engine)->cpus[index];
    (void)error;
    x86_vcpu_take_signals(&cpu->vcpu);
    *state = (struct x86_cpu_state){.registers = cpu->x86.r, .event = cpu->pending_event};
    soft_xsave_export(cpu, &state->xsave);
    x86_vcpu_get_state(&cpu->vcpu, state);
    return true;
}

static bool set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                    struct error *error)
{
    struct soft_cpu *cpu = soft_of(engine)->cpus[index];
    (void)error;
    cpu->x86.r = state->registers;
    cpu->pending_event = state->event;
    soft_xsave_import(cpu, &state->xsave);
    x86_vcpu_set_state(&cpu->vcpu, state);
    soft_tlb_flush(&cpu->x86, true);
    return true;
}

void soft_free(struct soft *soft)
{
    free(soft->unchecked_list);
    soft_cache_destroy(&soft->cache);
    host_pages_free(soft, HOST_IN_HUGE_PAGES(sizeof *soft));
}

struct soft *soft_allocate(struct error *error)
{
    struct soft *soft = host_pages_allocate(HOST_IN_HUGE_PAGES(sizeof *soft));
    if (!soft) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the soft engine");
        return NULL;
    }
    if (soft_cache_init(&soft->cache, error))
        return soft;
    soft_free(soft);
    return NULL;
}

static void destroy(struct engine *engine)
{
    struct soft *soft = soft_of(engine);
    x86_platform_destroy(&soft->platform);
    for (unsigned i = 0; i < soft->cpu_count; i++)
        host_mirrors_free(soft->cpus[i], &cpu_layout);
    soft_memory_destroy(&soft->memory);
    soft_free(soft);
}

static bool add_cpu(struct soft *soft)
{
    struct soft_cpu *cpu = host_mirrors_allocate(&cpu_layout);
    if (!cpu)
        return false;
    cpu->soft = soft;
    cpu->x86.ops = &soft_cpu_ops;
    cpu->pauses_left = SOFT_PAUSES_PER_YIELD;
    for (unsigned i = 0; i < 3; i++)
        cpu->bit_masks[i] = (16 << i) - 1;
    soft_tlb_init(cpu);
    soft->cpus[soft->cpu_count++] = cpu;
    soft->platform.vcpus[soft->platform.count++] = &cpu->vcpu;
    return true;
}

static bool set_up(struct soft *soft, const struct engine_config *config, struct error *error)
{
    soft->engine.ops = &soft_engine;
    soft->platform.ops = &soft_platform_ops;
    uv_mutex_init(&soft->memory.lock);
    soft->cache.forms.model = config->model;
    if (!probe(error))
        return false;
    soft_fpu_learn_host(soft);
    while (soft->cpu_count < config->cpus)
        if (!add_cpu(soft))
            return error_set(error, ERR_OUT_OF_MEMORY, "no memory for %u vCPUs", config->cpus);
    if (!x86_platform_init(&soft->platform, config, x86_host_tsc_khz(), error))
        return false;
    for (unsigned i = 0; i < config->cpus; i++) {
        struct x86_cpu_state state;
        x86_cpu_state_reset(&state, config->model, i);
        set_cpu(&soft->engine, i, &state, error);
    }
    return true;
}

static struct engine *create(const struct engine_config *config, struct error *error)
{
    struct soft *soft = soft_take_prepared(config->model) ?: soft_allocate(error);
    if (!soft)
        return NULL;
    if (set_up(soft, config, error))
        return &soft->engine;
    destroy(&soft->engine);
    return NULL;
}

static void memory_written(struct engine *engine, uint64_t address, uint64_t size)
{
    soft_report_write(soft_of(engine), address, size);
}

static enum engine_stop run(struct engine *engine, unsigned cpu, struct error *error)
{
    (void)error;
    return soft_run(soft_of(engine)->cpus[cpu]);
}

static void kick(struct engine *engine, unsigned cpu)
{
    soft_ask(soft_of(engine)->cpus[cpu], SOFT_ASK_STOP);
}

static void send_msi(struct engine *engine, struct engine_msi msi)
{
    x86_apic_bus_send_msi(&soft_of(engine)->platform.apics, msi);
}

static void set_pic_output(struct engine *engine, bool level)
{
    x86_apic_bus_set_pic_output(&soft_of(engine)->platform.apics, level);
}

static void pause_clock(struct engine *engine)
{
    struct x86_platform *platform = &soft_of(engine)->platform;
    x86_platform_pause(platform, x86_platform_tsc(platform));
}

static bool resume_clock(struct engine *engine, struct error *error)
{
    (void)error;
    x86_platform_resume(&soft_of(engine)->platform);
    return true;
}

static void counters(struct engine *engine, engine_counter_visitor *visit, void *context)
{
    struct soft *soft = soft_of(engine);
#define VISIT_TOTAL(name)                                                                          \
    {                                                                                              \
        uint64_t total = 0;                                                                        \
        for (unsigned i = 0; i < soft->cpu_count; i++)                                             \
            total += __atomic_load_n(&soft->cpus[i]->counters.name, __ATOMIC_RELAXED);             \
        visit(context, #name, total);                                                              \
    }
    SOFT_COUNTERS(VISIT_TOTAL)
    x86_platform_counters(&soft->platform, visit, context);
    uv_mutex_lock(&soft->cache.lock);
    uint64_t blocks = soft->cache.blocks_translated, pages = soft->cache.pages_invalidated;
    uint64_t traces = soft->cache.traces_translated;
    uint64_t emptied = soft->cache.generation, bytes = soft_cache_size(&soft->cache);
    uv_mutex_unlock(&soft->cache.lock);
    visit(context, "blocks_prepared", soft->blocks_prepared);
    visit(context, "blocks_translated", blocks);
    visit(context, "traces_translated", traces);
    visit(context, "code_pages_invalidated", pages);
    visit(context, "code_cache_emptied", emptied);
    visit(context, "code_cache_bytes", bytes);
}

const struct engine_ops soft_engine = {
    .name = "soft",
    .probe = probe,
    .limit_features = limit_features,
    .create = create,
    .destroy = destroy,
    .map = soft_map,
    .unmap = soft_unmap,
    .settle = soft_settle,
    .track_writes = soft_track_writes,
    .collect_writes = soft_collect_writes,
    .memory_written = memory_written,
    .run = run,
    .kick = kick,
    .send_msi = send_msi,
    .set_pic_output = set_pic_output,
    .set_ioapic_routes = x86_platform_ignore_routes,
    .pause = pause_clock,
    .resume = resume_clock,
    .get_clock = get_clock,
    .set_clock = set_clock,
    .get_cpu = get_cpu,
    .set_cpu = set_cpu,
    .list_code = soft_list_code,
    .counters = counters,
};
