/* The soft engine behind vmm/engine.h. */
#include "host/pages.h"
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"
#include "vmm/soft/watch.h"

#define IN_HUGE_PAGES(type) ((sizeof(type) + HOST_HUGE_PAGE - 1) / HOST_HUGE_PAGE * HOST_HUGE_PAGE)

static struct soft *soft_of(struct engine *engine)
{
    return (struct soft *)engine;
}

static bool probe(struct error *why_not)
{
    struct x86_model model;
    return x86_model_init(&model, 1, &(struct x86_switch){"x86-64-v3", true}, 1, why_not) ||
           error_prefix(why_not, "the soft engine needs an x86-64-v3 CPU");
}

static void get_clock(struct engine *engine, struct x86_clock *clock)
{
    soft_clock_get(soft_of(engine), clock);
}

static bool set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error)
{
    (void)error;
    soft_clock_set(soft_of(engine), clock);
    return true;
}

static bool get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                    struct error *error)
{
    struct soft_cpu *cpu = soft_of(engine)->cpus[index];
    (void)error;
    soft_take_signals(cpu);
    *state = (struct x86_cpu_state){.registers = cpu->x86.r,
                                    .event = cpu->pending_event,
                                    .activity = cpu->x86.activity,
                                    .interrupt_shadow = cpu->x86.interrupt_shadow,
                                    .nmi_pending = cpu->nmi_pending,
                                    .nmi_masked = cpu->x86.nmi_masked};
    soft_xsave_export(cpu, &state->xsave);
    x86_apic_get_state(cpu->apic, &state->apic, soft_tsc(cpu));
    return true;
}

static bool set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                    struct error *error)
{
    struct soft_cpu *cpu = soft_of(engine)->cpus[index];
    (void)error;
    cpu->x86.r = state->registers;
    cpu->x86.activity = state->activity;
    cpu->x86.interrupt_shadow = state->interrupt_shadow;
    cpu->x86.nmi_masked = state->nmi_masked;
    cpu->nmi_pending = state->nmi_pending;
    cpu->pending_event = state->event;
    soft_xsave_import(cpu, &state->xsave);
    soft_clock_update_cpu(cpu, false);
    x86_apic_set_state(cpu->apic, &state->apic, soft_tsc(cpu));
    soft_update_pv_eoi(cpu);
    soft_tlb_flush(&cpu->x86, true);
    return true;
}

static void wake_cpu(void *soft, unsigned index)
{
    soft_ask(((struct soft *)soft)->cpus[index], 0);
}

static void level_eoi(void *soft, uint8_t vector)
{
    const struct engine_bus *bus = &((struct soft *)soft)->bus;
    bus->level_eoi(bus->machine, vector);
}

static uint8_t pic_acknowledge(void *soft)
{
    const struct engine_bus *bus = &((struct soft *)soft)->bus;
    return bus->pic_acknowledge(bus->machine);
}

static void destroy(struct engine *engine)
{
    struct soft *soft = soft_of(engine);
    soft_clock_destroy(soft);
    for (unsigned i = 0; i < soft->cpu_count; i++) {
        if (soft->cpus[i]->wake)
            host_event_destroy(soft->cpus[i]->wake);
        host_pages_free(soft->cpus[i], IN_HUGE_PAGES(struct soft_cpu));
    }
    soft_cache_destroy(&soft->cache);
    uv_mutex_destroy(&soft->slots_lock);
    host_pages_free(soft, IN_HUGE_PAGES(struct soft));
}

static bool add_cpu(struct soft *soft, const struct x86_model *model)
{
    struct soft_cpu *cpu = host_pages_allocate(IN_HUGE_PAGES(struct soft_cpu));
    if (!cpu)
        return false;
    host_pages_prefer_huge(cpu, IN_HUGE_PAGES(struct soft_cpu) - sizeof cpu->writers);
    cpu->soft = soft;
    cpu->x86.ops = &soft_cpu_ops;
    cpu->x86.model = model;
    cpu->x86.index = soft->cpu_count;
    cpu->apic = &soft->apics.apics[soft->cpu_count];
    cpu->pauses_left = SOFT_PAUSES_PER_YIELD;
    cpu->alarm = X86_APIC_NEVER;
    for (unsigned i = 0; i < 3; i++)
        cpu->bit_masks[i] = (16 << i) - 1;
    soft_tlb_init(cpu);
    soft_code_tlb_init(cpu);
    soft_jumps_clear(cpu);
    soft->cpus[soft->cpu_count++] = cpu;
    return (cpu->wake = host_event_create());
}

static bool set_up(struct soft *soft, const struct engine_config *config, struct error *error)
{
    host_pages_prefer_huge(soft, IN_HUGE_PAGES(struct soft));
    soft->engine.ops = &soft_engine;
    soft->bus = config->bus;
    uv_mutex_init(&soft->slots_lock);
    if (!soft_cache_init(&soft->cache, config->model, error) || !probe(error))
        return false;
    soft_fpu_learn_host(soft);
    while (soft->cpu_count < config->cpus)
        if (!add_cpu(soft, config->model))
            return error_set(error, "out_of_memory", "no memory for %u vCPUs", config->cpus);
    if (!soft_clock_init(soft, error))
        return false;
    x86_apic_bus_init(&soft->apics, config->model, soft->clock.host_khz,
                      (struct x86_apic_hooks){soft, wake_cpu, level_eoi, pic_acknowledge});
    for (unsigned i = 0; i < config->cpus; i++) {
        struct x86_cpu_state state;
        x86_cpu_state_reset(&state, config->model, i);
        set_cpu(&soft->engine, i, &state, error);
    }
    return true;
}

static struct engine *create(const struct engine_config *config, struct error *error)
{
    struct soft *soft = host_pages_allocate(IN_HUGE_PAGES(struct soft));
    if (!soft) {
        error_set(error, "out_of_memory", "no memory for the soft engine");
        return NULL;
    }
    if (set_up(soft, config, error))
        return &soft->engine;
    destroy(&soft->engine);
    return NULL;
}

static void begin_changing_slots(struct soft *soft)
{
    uv_mutex_lock(&soft->slots_lock);
    __atomic_add_fetch(&soft->slots.version, 1, __ATOMIC_SEQ_CST);
}

static void end_changing_slots(struct soft *soft)
{
    __atomic_add_fetch(&soft->slots.version, 1, __ATOMIC_SEQ_CST);
    uv_mutex_unlock(&soft->slots_lock);
}

static bool map(struct engine *engine, const struct engine_slot *slot, struct error *error)
{
    struct soft *soft = soft_of(engine);
    begin_changing_slots(soft);
    bool fits = soft->slots.count < SOFT_MAX_SLOTS;
    if (fits)
        soft->slots.slots[soft->slots.count++] = *slot;
    end_changing_slots(soft);
    return fits || error_set(error, "too_many_slots", "a machine can have only %d memory ranges",
                             SOFT_MAX_SLOTS);
}

static void unmap(struct engine *engine, uint64_t address)
{
    struct soft *soft = soft_of(engine);
    uint64_t size = 0;
    begin_changing_slots(soft);
    for (unsigned i = 0; i < soft->slots.count && !size; i++) {
        if (soft->slots.slots[i].address == address) {
            size = soft->slots.slots[i].size;
            soft->slots.slots[i] = soft->slots.slots[--soft->slots.count];
        }
    }
    end_changing_slots(soft);
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_ask(soft->cpus[i], SOFT_ASK_FLUSH);
    soft_report_write(soft, address, size);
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
    x86_apic_bus_send_msi(&soft_of(engine)->apics, msi);
}

static void set_pic_output(struct engine *engine, bool level)
{
    x86_apic_bus_set_pic_output(&soft_of(engine)->apics, level);
}

/* Our APIC learns from each message whether its EOI is wanted. */
static void set_ioapic_routes(struct engine *engine, const struct engine_msi *routes,
                              unsigned count)
{
    (void)engine, (void)routes, (void)count;
}

static void pause_clock(struct engine *engine)
{
    struct soft *soft = soft_of(engine);
    soft_clock_pause(soft);
    /* Withdraws any offer to skip an EOI, as its flag is in memory, which is saved first. */
    for (unsigned i = 0; i < soft->cpu_count; i++)
        soft_update_pv_eoi(soft->cpus[i]);
}

static bool resume_clock(struct engine *engine, struct error *error)
{
    (void)error;
    soft_clock_resume(soft_of(engine));
    return true;
}

static void counters(struct engine *engine, engine_counter_visitor *visit, void *context)
{
    struct soft *soft = soft_of(engine);
#define VISIT_TOTAL(name, member)                                                                  \
    {                                                                                              \
        uint64_t total = 0;                                                                        \
        for (unsigned i = 0; i < soft->cpu_count; i++)                                             \
            total += __atomic_load_n(&soft->cpus[i]->member, __ATOMIC_RELAXED);                    \
        visit(context, #name, total);                                                              \
    }
#define VISIT_OWN(name) VISIT_TOTAL(name, counters.name)
#define VISIT_APIC(name) VISIT_TOTAL(name, apic->counters.name)
    SOFT_COUNTERS(VISIT_OWN)
    VISIT_APIC(interrupts)
    VISIT_APIC(timer_interrupts)
    VISIT_APIC(ipis)
    VISIT_APIC(eois)
    VISIT_APIC(skipped_eois)
    uv_mutex_lock(&soft->cache.lock);
    uint64_t blocks = soft->cache.blocks_translated, pages = soft->cache.pages_invalidated;
    uint64_t emptied = soft->cache.generation, bytes = soft_cache_size(&soft->cache);
    uv_mutex_unlock(&soft->cache.lock);
    visit(context, "blocks_translated", blocks);
    visit(context, "code_pages_invalidated", pages);
    visit(context, "code_cache_emptied", emptied);
    visit(context, "code_cache_bytes", bytes);
}

const struct engine_ops soft_engine = {
    .name = "soft",
    .probe = probe,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
    .memory_written = memory_written,
    .run = run,
    .kick = kick,
    .send_msi = send_msi,
    .set_pic_output = set_pic_output,
    .set_ioapic_routes = set_ioapic_routes,
    .pause = pause_clock,
    .resume = resume_clock,
    .get_clock = get_clock,
    .set_clock = set_clock,
    .get_cpu = get_cpu,
    .set_cpu = set_cpu,
    .counters = counters,
};
