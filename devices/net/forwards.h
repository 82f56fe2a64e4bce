/* Ports of the host that lead to ports of the guest. */
#pragma once

#include <uv.h>

#include "devices/net/relay.h"
#include "devices/state.h"

#define FORWARDS_MAX 1024
#define FORWARD_ADDRESS_SIZE 48

struct forward {
    bool udp;
    char host_address[FORWARD_ADDRESS_SIZE]; /* as text */
    uint16_t host_port;                      /* 0 lets the host choose */
    uint16_t guest_port;
    bool is_lent;           /* its socket may be lent to the daemon, so it needs a relay */
    const uv_file *adopted; /* a lent socket to copy, or NULL; valid only during the change */

    /* The outcome. */
    uint16_t bound_port;
    uint16_t libslirp_port; /* the same, unless it has a relay */
    struct relay *relay;
};

struct forwards {
    unsigned count;
    struct forward list[FORWARDS_MAX];
};

struct forward_hosts {
    Slirp *slirp;
    struct relays *relays;
};

/* Whether both ask for the same. */
bool forward_equals(const struct forward *one, const struct forward *other);

/* A socket that listens on the forward's address and this port, or -1. */
int forward_listen(const struct forward *forward, uint16_t port, struct error *error);

/* Turns `current` into `wanted`. Forwards in both keep their ports. After a failure the earlier set
 * is back. */
bool forwards_change(struct forwards *current, const struct forward_hosts *hosts,
                     const struct forwards *wanted, struct error *error);

/* Loading moves each automatic forward back to the port that it had, if that is free. */
void forwards_state(struct forwards *forwards, const struct forward_hosts *hosts,
                    struct state *state, uint32_t tag);
