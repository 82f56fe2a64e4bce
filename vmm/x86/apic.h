/* Local APICs for the engines that have none of their own.
 *
 * There are no locks. The x86_apic_bus_ calls come from any thread: they post to an APIC and wake
 * its vCPU. The x86_apic_ calls come from that vCPU's thread, or from any while it is stopped.
 * `tsc` is always that vCPU's TSC now. Nothing here calls a library or touches a vector register,
 * except through the hooks. */
#pragma once

#include "vmm/engine.h"
#include "vmm/x86/arch.h"
#include "vmm/x86/model.h"

#define X86_APIC_NEVER UINT64_MAX

struct x86_apic_hooks {
    void *context;
    /* Make `cpu` call x86_apic_poll() soon. May come from any thread, that vCPU's included. */
    void (*wake)(void *context, unsigned cpu);
    void (*level_eoi)(void *context, uint8_t vector);
    uint8_t (*pic_acknowledge)(void *context);
};

struct x86_apic_counters {
    uint64_t interrupts, timer_interrupts, ipis, eois, skipped_eois;
};

/* Engines read `base` and `counters`; the rest is private. */
struct x86_apic {
    struct x86_apic_bus *bus;
    unsigned id;
    uint64_t base; /* IA32_APIC_BASE */
    uint32_t registers[64];
    uint64_t requested[4], in_service[4], level[4];
    uint32_t errors;   /* not yet latched into the ESR */
    uint64_t deadline; /* when the timer's count ends, as a TSC value */
    uint8_t *pv_eoi;
    bool pv_eoi_offered, extint;
    uint8_t sipi_vector;
    struct x86_apic_counters counters;

    uint8_t own_cache_lines[64];
    uint64_t address; /* what senders match: mode, LDR and DFR in one word */
    uint64_t posted_edge[4], posted_level[4];
    uint32_t posted_signals, posted_sipi_vector;
    uint8_t next_cache_lines[64];
};

struct x86_apic_bus {
    const struct x86_model *model;
    struct x86_apic_hooks hooks;
    uint32_t tsc_khz; /* set it again when the engine's clock is set */
    bool pic_output;
    struct x86_apic apics[ENGINE_MAX_CPUS];
};

/* Makes model->cpus APICs, in the power-on state. */
void x86_apic_bus_init(struct x86_apic_bus *bus, const struct x86_model *model, uint32_t tsc_khz,
                       struct x86_apic_hooks hooks);
void x86_apic_bus_send_msi(struct x86_apic_bus *bus, struct engine_msi msi);
void x86_apic_bus_set_pic_output(struct x86_apic_bus *bus, bool level);

/* Wakes the vCPU with this APIC ID from a halt, even if its interrupts are off. If it is not
 * halted, its next halt ends at once. */
void x86_apic_bus_unhalt(struct x86_apic_bus *bus, uint32_t id);

enum { X86_APIC_NMI = 1, X86_APIC_INIT = 2, X86_APIC_SIPI = 4, X86_APIC_UNHALT = 8 };

/* Takes in what was posted and runs the timer. Returns the signals that came, each only once: act
 * on INIT (the APIC has reset itself) before SIPI (see x86_apic_sipi_vector). */
unsigned x86_apic_poll(struct x86_apic *apic, uint64_t tsc);

static inline uint8_t x86_apic_sipi_vector(const struct x86_apic *apic)
{
    return apic->sipi_vector;
}

/* Whether an interrupt, the PIC's included, waits for IF. Ask after a poll and after any write. */
bool x86_apic_has_interrupt(struct x86_apic *apic);

/* The priority class that CR8 must be below for an interrupt to be taken: 0 if CR8 does not matter,
 * and -1 if none would be. */
int x86_apic_waiting_priority(struct x86_apic *apic);

/* Accepts that interrupt and returns its vector, or -1 if there is none. */
int x86_apic_acknowledge(struct x86_apic *apic);

/* The TSC at which to poll for the timer, or X86_APIC_NEVER. Polls and writes change it. */
uint64_t x86_apic_deadline(const struct x86_apic *apic);

/* Whether a physical address is in the xAPIC's page, while that page is decoded. */
static inline bool x86_apic_claims(const struct x86_apic *apic, uint64_t address)
{
    return (apic->base & 0xc00) == 0x800 && (address ^ apic->base) >> 12 == 0;
}

uint64_t x86_apic_mmio_read(struct x86_apic *apic, uint64_t address, unsigned size, uint64_t tsc);
void x86_apic_mmio_write(struct x86_apic *apic, uint64_t address, unsigned size, uint64_t value,
                         uint64_t tsc);

/* The x2APIC's are 0x800 to 0x8ff. An access that fails raises #GP. */
static inline bool x86_apic_owns_msr(uint32_t msr)
{
    return msr == X86_MSR_APIC_BASE || msr == X86_MSR_TSC_DEADLINE || msr >> 8 == 8;
}

bool x86_apic_read_msr(struct x86_apic *apic, uint32_t msr, uint64_t *value, uint64_t tsc);
bool x86_apic_write_msr(struct x86_apic *apic, uint32_t msr, uint64_t value, uint64_t tsc);

uint8_t x86_apic_cr8(const struct x86_apic *apic);
void x86_apic_set_cr8(struct x86_apic *apic, uint8_t cr8);

/* The host address of the byte that MSR_KVM_PV_EOI_EN names, or NULL when that is off. */
void x86_apic_set_pv_eoi(struct x86_apic *apic, uint8_t *flag);

/* Poll before getting, so that no signal is left behind. Getting may write the PV EOI flag, so it
 * comes before memory is saved. After setting, give the PV EOI address again. */
void x86_apic_get_state(struct x86_apic *apic, struct x86_apic_state *state, uint64_t tsc);
void x86_apic_set_state(struct x86_apic *apic, const struct x86_apic_state *state, uint64_t tsc);
