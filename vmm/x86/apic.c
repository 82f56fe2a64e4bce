/* Priorities: how an interrupt goes from requested to in service to ended. */
#include "vmm/x86/apic_registers.h"

static int vectors_highest(const uint64_t vectors[4])
{
    for (int word = 3; word >= 0; word--)
        if (vectors[word])
            return word * 64 + 63 - __builtin_clzll(vectors[word]);
    return -1;
}

static bool vectors_have(const uint64_t vectors[4], unsigned vector)
{
    return vectors[vector / 64] >> vector % 64 & 1;
}

static void vectors_set(uint64_t vectors[4], unsigned vector, bool value)
{
    vectors[vector / 64] &= ~(1ull << vector % 64);
    vectors[vector / 64] |= (uint64_t)value << vector % 64;
}

void apic_request(struct x86_apic *apic, uint8_t vector, bool level)
{
    vectors_set(apic->requested, vector, true);
    vectors_set(apic->level, vector, level);
}

void apic_raise_lvt(struct x86_apic *apic, unsigned lvt)
{
    uint32_t entry = apic->registers[lvt];
    if (entry & APIC_LVT_MASKED)
        return;
    if ((entry & 0xff) >= APIC_FIRST_VECTOR)
        apic_request(apic, entry & 0xff, false);
    else
        apic->errors |= APIC_ERROR_RECEIVE_VECTOR;
}

void apic_raise_error(struct x86_apic *apic, uint32_t error)
{
    apic->errors |= error;
    apic_raise_lvt(apic, APIC_LVT_ERROR);
}

uint8_t apic_processor_priority(const struct x86_apic *apic)
{
    int serving = vectors_highest(apic->in_service);
    uint8_t task = apic->registers[APIC_TPR];
    return serving < 0 || (task & 0xf0) >= (serving & 0xf0) ? task : serving & 0xf0;
}

void apic_end_interrupt(struct x86_apic *apic)
{
    int vector = vectors_highest(apic->in_service);
    if (vector < 0)
        return;
    vectors_set(apic->in_service, vector, false);
    if (vectors_have(apic->level, vector))
        apic->bus->hooks.level_eoi(apic->bus->hooks.context, vector);
}

/* A guest that finds the flag set clears it in place of an EOI. We notice only when we next look,
 * so the offer is withdrawn as soon as another interrupt could be waiting behind that EOI. */
void apic_settle_pv_eoi(struct x86_apic *apic, bool withdraw)
{
    if (!apic->pv_eoi_offered)
        return;
    if (!(*apic->pv_eoi & 1)) {
        apic->pv_eoi_offered = false;
        apic->counters.skipped_eois++;
        apic_end_interrupt(apic);
    } else if (withdraw) {
        apic->pv_eoi_offered = false;
        *apic->pv_eoi = 0;
    }
}

void x86_apic_set_pv_eoi(struct x86_apic *apic, uint8_t *flag)
{
    apic_settle_pv_eoi(apic, true);
    apic->pv_eoi = flag;
}

static uint64_t posted_take(uint64_t *word)
{
    if (!__atomic_load_n(word, __ATOMIC_SEQ_CST))
        return 0;
    return __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST);
}

void apic_take_posted(struct x86_apic *apic)
{
    const uint64_t illegal = (1u << APIC_FIRST_VECTOR) - 1;
    for (unsigned word = 0; word < 4; word++) {
        uint64_t edge = posted_take(&apic->posted_edge[word]);
        uint64_t level = posted_take(&apic->posted_level[word]);
        if (!(edge | level))
            continue;
        /* An EOI that was skipped must end as the edge that it was. */
        apic_settle_pv_eoi(apic, true);
        apic->requested[word] |= edge | level;
        apic->level[word] = (apic->level[word] & ~edge) | level;
    }
    if (apic->requested[0] & illegal) {
        apic->requested[0] &= ~illegal;
        apic->level[0] &= ~illegal;
        apic_raise_error(apic, APIC_ERROR_RECEIVE_VECTOR);
    }
}

unsigned x86_apic_poll(struct x86_apic *apic, uint64_t tsc)
{
    unsigned signals = 0;
    if (__atomic_load_n(&apic->posted_signals, __ATOMIC_SEQ_CST))
        signals = __atomic_exchange_n(&apic->posted_signals, 0, __ATOMIC_SEQ_CST);
    if (signals & X86_APIC_INIT)
        apic_reset(apic);
    if (signals & X86_APIC_SIPI)
        apic->sipi_vector = __atomic_load_n(&apic->posted_sipi_vector, __ATOMIC_SEQ_CST);
    if (signals & APIC_POSTED_EXTINT)
        apic->extint = true;
    /* A CPU would have begun the first NMI by now, and latched the second. */
    if (signals & APIC_POSTED_SECOND_NMI) {
        __atomic_fetch_or(&apic->posted_signals, X86_APIC_NMI, __ATOMIC_SEQ_CST);
        apic->bus->hooks.wake(apic->bus->hooks.context, apic->id);
    }
    apic_take_posted(apic);
    apic_timer_run(apic, tsc);
    apic_settle_pv_eoi(apic, vectors_highest(apic->requested) >= 0);
    return signals & (X86_APIC_NMI | X86_APIC_INIT | X86_APIC_SIPI | X86_APIC_UNHALT);
}

/* The PIC is wired to LINT0 of vCPU 0, which is the INTR pin while the APIC is off. */
static bool pic_waits(const struct x86_apic *apic)
{
    if (apic->extint)
        return true;
    if (apic->id != 0 || !__atomic_load_n(&apic->bus->pic_output, __ATOMIC_SEQ_CST))
        return false;
    uint32_t lint0 = apic->registers[APIC_LVT_LINT0] & (APIC_LVT_MASKED | APIC_DELIVERY);
    return !(apic->base & APIC_BASE_ENABLED) || lint0 == APIC_DELIVER_EXTINT;
}

static int deliverable_vector(struct x86_apic *apic)
{
    int vector = vectors_highest(apic->requested);
    if (vector < 0)
        return -1;
    apic_settle_pv_eoi(apic, true);
    return (vector & 0xf0) > apic_processor_priority(apic) ? vector : -1;
}

bool x86_apic_has_interrupt(struct x86_apic *apic)
{
    return deliverable_vector(apic) >= 0 || pic_waits(apic);
}

int x86_apic_waiting_priority(struct x86_apic *apic)
{
    if (pic_waits(apic))
        return 0;
    int vector = vectors_highest(apic->requested);
    if (vector < 0)
        return -1;
    apic_settle_pv_eoi(apic, true);
    return vector >> 4 > vectors_highest(apic->in_service) >> 4 ? vector >> 4 : -1;
}

int x86_apic_acknowledge(struct x86_apic *apic)
{
    if (pic_waits(apic)) {
        apic->extint = false;
        apic->counters.interrupts++;
        return apic->bus->hooks.pic_acknowledge(apic->bus->hooks.context);
    }
    int vector = deliverable_vector(apic);
    if (vector < 0)
        return -1;
    apic->counters.interrupts++;
    vectors_set(apic->requested, vector, false);
    if (apic->pv_eoi && !vectors_have(apic->level, vector) &&
        vectors_highest(apic->requested) < 0 && vectors_highest(apic->in_service) < 0) {
        *apic->pv_eoi = 1;
        apic->pv_eoi_offered = true;
    }
    vectors_set(apic->in_service, vector, true);
    return vector;
}

uint8_t x86_apic_cr8(const struct x86_apic *apic)
{
    return apic->registers[APIC_TPR] >> 4;
}

void x86_apic_set_cr8(struct x86_apic *apic, uint8_t cr8)
{
    apic->registers[APIC_TPR] = (cr8 & 0xf) << 4;
}
