/* Ports of the host that lead to ports of the guest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "devices/state.h"

#define FORWARDS_MAX 256

struct forward {
    bool udp;
    char host_address[16]; /* IPv4, as text */
    uint16_t host_port;    /* 0 lets the host choose */
    uint16_t guest_port;
    uint16_t bound_port; /* the outcome */
};

struct forwards {
    unsigned count;
    struct forward list[FORWARDS_MAX];
};

struct Slirp;

/* Turns `current` into `wanted`. Forwards in both stay as they are, with their ports. After a
 * failure the earlier set is back. */
bool forwards_change(struct forwards *current, struct Slirp *slirp, const struct forwards *wanted,
                     struct error *error);

/* Loading moves each automatic forward back to the port that it had, if that is free. */
void forwards_state(struct forwards *forwards, struct Slirp *slirp, struct state *state,
                    uint32_t tag);
