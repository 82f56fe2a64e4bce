/* The local APIC's registers, and what the files of Berth's own APIC share. */
#pragma once

#include "vmm/x86/apic.h"

/* By xAPIC offset / 16. */
enum {
    APIC_ID = 0x02,
    APIC_VERSION = 0x03,
    APIC_TPR = 0x08,
    APIC_APR = 0x09,
    APIC_PPR = 0x0a,
    APIC_EOI = 0x0b,
    APIC_LDR = 0x0d,
    APIC_DFR = 0x0e,
    APIC_SVR = 0x0f,
    APIC_ISR = 0x10,
    APIC_TMR = 0x18,
    APIC_IRR = 0x20,
    APIC_ESR = 0x28,
    APIC_ICR = 0x30,
    APIC_ICR_HIGH = 0x31,
    APIC_LVT_TIMER = 0x32,
    APIC_LVT_THERMAL = 0x33,
    APIC_LVT_PERFORMANCE = 0x34,
    APIC_LVT_LINT0 = 0x35,
    APIC_LVT_LINT1 = 0x36,
    APIC_LVT_ERROR = 0x37,
    APIC_INITIAL_COUNT = 0x38,
    APIC_CURRENT_COUNT = 0x39,
    APIC_DIVIDE = 0x3e,
    APIC_SELF_IPI = 0x3f,
    APIC_REGISTERS = 0x40,
};

enum {
    APIC_BASE_BSP = 1 << 8,
    APIC_BASE_X2APIC = 1 << 10,
    APIC_BASE_ENABLED = 1 << 11,
    APIC_SVR_ENABLED = 1 << 8,
    APIC_LVT_MASKED = 1 << 16,
    APIC_TIMER_PERIODIC = 1 << 17,
    APIC_TIMER_TSC_DEADLINE = 1 << 18,
    APIC_FIRST_VECTOR = 16,
    APIC_ERROR_SEND_VECTOR = 1 << 5,
    APIC_ERROR_RECEIVE_VECTOR = 1 << 6,
};

/* The low half of the ICR; an MSI's data and an LVT entry share its layout. */
enum {
    APIC_DELIVERY = 7 << 8,
    APIC_DELIVER_FIXED = 0 << 8,
    APIC_DELIVER_LOWEST = 1 << 8,
    APIC_DELIVER_NMI = 4 << 8,
    APIC_DELIVER_INIT = 5 << 8,
    APIC_DELIVER_SIPI = 6 << 8,
    APIC_DELIVER_EXTINT = 7 << 8,
    APIC_LOGICAL = 1 << 11,
    APIC_ASSERT = 1 << 14,
    APIC_LEVEL = 1 << 15,
    APIC_SHORTHAND = 3 << 18,
    APIC_TO_SELF = 1 << 18,
    APIC_TO_ALL = 2 << 18,
    APIC_TO_OTHERS = 3 << 18,
};

/* In posted_signals, beside the public ones. */
enum { APIC_POSTED_EXTINT = 16, APIC_POSTED_SECOND_NMI = 32 };

static inline bool apic_is_x2apic(const struct x86_apic *apic)
{
    return apic->base & APIC_BASE_X2APIC;
}

/* The power-on state; INIT gives the same registers. */
void apic_state_reset(struct x86_apic_state *state, unsigned id);
bool apic_base_valid(const struct x86_model *model, uint64_t base);

/* apic.c */
void apic_request(struct x86_apic *apic, uint8_t vector, bool level);
void apic_raise_lvt(struct x86_apic *apic, unsigned lvt);
void apic_raise_error(struct x86_apic *apic, uint32_t error);
uint8_t apic_processor_priority(const struct x86_apic *apic);
void apic_end_interrupt(struct x86_apic *apic);
void apic_take_posted(struct x86_apic *apic);
void apic_settle_pv_eoi(struct x86_apic *apic, bool withdraw);

/* apic_bus.c */
void apic_publish_address(struct x86_apic *apic);
void apic_send_ipi(struct x86_apic *apic, uint32_t command, uint32_t destination);

/* apic_timer.c */
void apic_timer_run(struct x86_apic *apic, uint64_t tsc);
void apic_timer_start(struct x86_apic *apic, uint32_t count, uint64_t tsc);
uint32_t apic_timer_count(struct x86_apic *apic, uint64_t tsc);

/* apic_access.c */
uint32_t apic_read(struct x86_apic *apic, unsigned index, uint64_t tsc);
uint32_t apic_writable_bits(const struct x86_apic *apic, unsigned index);

/* apic_state.c: resets all but the base and the ID. */
void apic_reset(struct x86_apic *apic);
void apic_derive_x2apic_registers(struct x86_apic *apic);
