/* The I/O APIC: turns lines into messages for the local APICs. A line's level says whether it is
 * asserted, so an entry's polarity is stored and has no effect. */
#pragma once

#include "devices/chipset/chipset.h"

enum { IOAPIC_PINS = CHIPSET_IRQ_LINES, IOAPIC_TIMER_PIN = 2 };

struct ioapic {
    struct board *board;
    struct chipset_wires wires;
    uv_mutex_t lock;
    uint8_t id, selected;
    uint32_t lines;
    uint64_t entries[IOAPIC_PINS];
};

void ioapic_init(struct ioapic *ioapic, struct board *board, const struct chipset_wires *wires);
void ioapic_set_irq(struct ioapic *ioapic, unsigned pin, bool level);
void ioapic_eoi(struct ioapic *ioapic, uint8_t vector);
void ioapic_resume(struct ioapic *ioapic);
void ioapic_state(struct ioapic *ioapic, struct state *state);
void ioapic_destroy(struct ioapic *ioapic);
