/* The two cascaded 8259A interrupt controllers and their trigger-mode registers. */
#pragma once

#include "devices/chipset/chipset.h"

struct pic_chip {
    struct pic *pic;
    uint8_t lines, requested, in_service, masked, level_triggered;
    uint8_t vector_base;
    uint8_t highest; /* the line of highest priority */
    uint8_t awaited; /* a bit for each initialization word still to come */
    bool auto_eoi, rotate_on_auto_eoi, fully_nested, special_mask, read_in_service, poll;
};

struct pic {
    struct chipset_wires wires;
    uv_mutex_t lock;
    struct pic_chip master, slave;
    bool output;
};

void pic_init(struct pic *pic, struct board *board, const struct chipset_wires *wires);
void pic_set_irq(struct pic *pic, unsigned line, bool level);
uint8_t pic_acknowledge(struct pic *pic);
void pic_resume(struct pic *pic);
void pic_state(struct pic *pic, struct state *state);
void pic_destroy(struct pic *pic);
