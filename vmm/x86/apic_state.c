/* Resetting, saving and loading an APIC. A saved ID is in the xAPIC's form in either mode. */
#include "vmm/x86/apic_registers.h"

#define DEFAULT_BASE 0xfee00000u

/* Version 0x14, with six LVT entries. */
enum { VERSION = 0x50014 };

static uint32_t reset_value(unsigned index)
{
    switch (index) {
    case APIC_VERSION: return VERSION;
    case APIC_DFR: return UINT32_MAX;
    case APIC_SVR: return 0xff;
    case APIC_LVT_TIMER ... APIC_LVT_ERROR: return APIC_LVT_MASKED;
    default: return 0;
    }
}

void apic_state_reset(struct x86_apic_state *state, unsigned id)
{
    state->base = DEFAULT_BASE | APIC_BASE_ENABLED | (id == 0 ? APIC_BASE_BSP : 0);
    state->tsc_deadline = 0;
    for (unsigned index = 0; index < APIC_REGISTERS; index++)
        state->registers[index] = reset_value(index);
    state->registers[APIC_ID] = id << 24;
    /* Virtual wire mode, which a kernel that boots without firmware expects. */
    if (id == 0)
        state->registers[APIC_LVT_LINT0] = APIC_DELIVER_EXTINT;
}

bool apic_base_valid(const struct x86_model *model, uint64_t base)
{
    if (base >> model->physical_bits || base & 0x2ff)
        return false;
    return !(base & APIC_BASE_X2APIC) ||
           (base & APIC_BASE_ENABLED && x86_model_has(model, X86_FEATURE_X2APIC));
}

void apic_derive_x2apic_registers(struct x86_apic *apic)
{
    if (!apic_is_x2apic(apic))
        return;
    apic->registers[APIC_ID] = apic->id << 24;
    apic->registers[APIC_LDR] = apic->id / 16 << 16 | 1 << apic->id % 16;
    apic->registers[APIC_DFR] = UINT32_MAX;
}

void apic_reset(struct x86_apic *apic)
{
    for (unsigned index = APIC_VERSION; index < APIC_REGISTERS; index++)
        apic->registers[index] = reset_value(index);
    apic_derive_x2apic_registers(apic);
    apic_publish_address(apic);
    for (unsigned word = 0; word < 4; word++) {
        __atomic_store_n(&apic->posted_edge[word], 0, __ATOMIC_SEQ_CST);
        __atomic_store_n(&apic->posted_level[word], 0, __ATOMIC_SEQ_CST);
        apic->requested[word] = apic->in_service[word] = apic->level[word] = 0;
    }
    apic->deadline = apic->errors = 0;
    apic->pv_eoi_offered = apic->extint = false;
}

void x86_apic_get_state(struct x86_apic *apic, struct x86_apic_state *state, uint64_t tsc)
{
    apic_take_posted(apic);
    apic_timer_run(apic, tsc);
    apic_settle_pv_eoi(apic, true);
    state->base = apic->base;
    for (unsigned index = 0; index < APIC_REGISTERS; index++)
        state->registers[index] = apic_read(apic, index, tsc);
    bool by_tsc = apic->registers[APIC_LVT_TIMER] & APIC_TIMER_TSC_DEADLINE;
    state->tsc_deadline = by_tsc ? apic->deadline : 0;
}

static void vectors_load(uint64_t vectors[4], const uint32_t registers[8])
{
    for (size_t word = 0; word < 4; word++)
        vectors[word] = (uint64_t)registers[2 * word + 1] << 32 | registers[2 * word];
}

void x86_apic_set_state(struct x86_apic *apic, const struct x86_apic_state *state, uint64_t tsc)
{
    uint32_t *registers = apic->registers;
    apic->base = state->base;
    apic->pv_eoi = NULL;
    __atomic_store_n(&apic->posted_signals, 0, __ATOMIC_SEQ_CST);
    apic_reset(apic);
    for (unsigned index = 0; index < APIC_REGISTERS; index++) {
        uint32_t writable = apic_writable_bits(apic, index);
        registers[index] = (registers[index] & ~writable) | (state->registers[index] & writable);
    }
    registers[APIC_ESR] = state->registers[APIC_ESR] & 0xff;
    if (apic_is_x2apic(apic))
        registers[APIC_ICR_HIGH] = state->registers[APIC_ICR_HIGH];
    vectors_load(apic->in_service, &state->registers[APIC_ISR]);
    vectors_load(apic->level, &state->registers[APIC_TMR]);
    vectors_load(apic->requested, &state->registers[APIC_IRR]);
    apic_publish_address(apic);

    uint32_t count = state->registers[APIC_CURRENT_COUNT];
    if (!count && registers[APIC_LVT_TIMER] & APIC_TIMER_PERIODIC)
        count = registers[APIC_INITIAL_COUNT];
    if (registers[APIC_LVT_TIMER] & APIC_TIMER_TSC_DEADLINE)
        apic->deadline = state->tsc_deadline;
    else if (registers[APIC_INITIAL_COUNT])
        apic_timer_start(apic, count, tsc);
}

void x86_apic_bus_init(struct x86_apic_bus *bus, const struct x86_model *model, uint32_t tsc_khz,
                       struct x86_apic_hooks hooks)
{
    bus->model = model;
    bus->hooks = hooks;
    bus->tsc_khz = tsc_khz;
    bus->pic_output = false;
    for (unsigned id = 0; id < model->cpus; id++) {
        struct x86_apic_state state;
        bus->apics[id] = (struct x86_apic){.bus = bus, .id = id};
        apic_state_reset(&state, id);
        x86_apic_set_state(&bus->apics[id], &state, 0);
    }
}
