/* Flows, found by their endpoints or by their socket. A zeroed table is empty. */
#pragma once

#include "devices/net/packet.h"

enum { FLOW_BUCKETS = 512, FLOW_NO_SOCKET = -1 };

/* It has no padding, so that keys compare as bytes. */
struct flow_key {
    uint16_t ether_type, protocol;
    struct endpoint guest, peer;
};

/* One of libslirp's sockets, or a TCP connection that has lost its own. */
struct flow {
    struct flow_key key;
    int socket;
    uint16_t listener_port; /* libslirp's published port that accepted it, or 0 */

    uint32_t sent, acknowledged; /* the numbers of libslirp's latest segment */
    uint32_t guest_acknowledged;
    bool is_connected;       /* libslirp has sent its SYN */
    bool guest_waits;        /* the guest has had that SYN, and no FIN or reset since */
    bool guest_has_finished; /* it has sent its FIN */
    bool has_failed;         /* the host's connection has broken */
    bool must_reset;
    uint8_t probes_left; /* once it has no socket */
    bool is_syn_pending; /* the guest has not yet answered this caller's SYN */
    uint64_t next_syn_ns;

    struct flow *next_by_key, *next_by_socket;
};

struct flow_table {
    struct flow *by_key[FLOW_BUCKETS], *by_socket[FLOW_BUCKETS];
};

/* NULL if there is no memory. */
struct flow *flow_add(struct flow_table *table, const struct flow_key *key, int socket);
void flow_remove(struct flow_table *table, struct flow *flow);

/* Gives a flow another key or socket. */
void flow_move(struct flow_table *table, struct flow *flow, const struct flow_key *key, int socket);

struct flow *flow_find(const struct flow_table *table, const struct flow_key *key);
struct flow *flow_of_socket(const struct flow_table *table, int socket);

/* The first flow for NULL, and NULL after the last. */
struct flow *flow_next(const struct flow_table *table, const struct flow *flow);
