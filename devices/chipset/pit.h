/* The 8254 timer and port 0x61. Counters are worked out from the clock when they are read. */
#pragma once

#include "devices/device.h"

enum { PIT_CHANNELS = 3, PIT_HERTZ = 1193182 };

struct pit_channel {
    uint8_t control; /* access, mode and BCD bits of the last control word */
    uint16_t reload;
    bool loaded, counting;
    uint64_t start_ns;
    uint64_t held_ns; /* time counted before the gate fell */
    uint8_t low_byte;
    bool write_high, read_high;
    uint16_t latch;
    uint8_t latched_bytes;
    uint8_t status;
    bool status_latched;
};

struct pit {
    struct board *board;
    struct board_timer *timer;
    uv_mutex_t lock;
    struct pit_channel channels[PIT_CHANNELS];
    uint8_t port_b;
    uint64_t deadline_ns; /* of channel 0's next interrupt */
};

void pit_init(struct pit *pit, struct board *board);
void pit_resume(struct pit *pit);
void pit_state(struct pit *pit, struct state *state);
void pit_destroy(struct pit *pit);
