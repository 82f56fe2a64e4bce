/* Follows libslirp's sockets, and the TCP connections on them, to do what libslirp does not: to
 * limit their number, to end them on demand, and to pass a failure on as a reset.
 *
 * A connection whose socket has gone, as after a restore, is "lost". It is probed until the guest
 * denies knowing it. A single reset is not enough, as the next save could drop it before the guest
 * has seen it. */
#pragma once

#include "devices/net/flow_table.h"
#include "devices/state.h"
#include "host/poller.h"

enum {
    FLOWS_TCP_MAX = 16384,
    FLOWS_DATAGRAM_MAX = 4096,  /* sockets for UDP and ICMP */
    FLOW_TCP_MEMORY = 320 << 10 /* libslirp's two buffers, of five segments each */
};

struct flows {
    struct flow_table table;
    unsigned tcp_limit, tcp_count, datagram_count, lost_count;
    unsigned tcp_peak; /* since the heap was last trimmed */
    bool any_must_reset, any_syn_pending;
    uint64_t next_probe_ns, next_trim_ns;
};

typedef void flow_sender(void *context, const struct packet *headers);

/* Forgets the lost connections. */
void flows_clear(struct flows *flows);

/* The flow that a packet of the guest's belongs to, or NULL. */
struct flow *flows_find(const struct flows *flows, const struct packet *packet);
bool flows_have_room(const struct flows *flows, const struct packet *packet);

/* `cause` is the guest's packet that libslirp is handling, or NULL for a caller of a published
 * port. Returns false for a caller that is over the limit; its connection will be reset. */
bool flows_note_opened(struct flows *flows, int socket, const struct packet *cause);
void flows_note_closing(struct flows *flows, int socket);
void flows_note_trouble(struct flows *flows, struct host_poll *socket);

/* Before a packet of the guest's goes anywhere. The flow may be gone afterwards. */
void flows_note_sent(struct flows *flows, struct flow *flow, const struct packet *packet);

/* A packet of libslirp's. False if the guest must not get it. */
bool flows_note_output(struct flows *flows, const struct packet *packet);
void flows_note_delivered(struct flows *flows, const struct packet *packet);

/* Schedules a reset of each TCP connection for which `is_withdrawn` holds. */
typedef bool flow_test(void *context, const struct flow *flow);
void flows_withdraw(struct flows *flows, flow_test *is_withdrawn, void *context);

/* Whether the guest has yet to finish with some caller of a published port. */
bool flows_have_callers(const struct flows *flows);

/* At the end of a batch: sends libslirp the scheduled resets, and frees idle memory. */
void flows_reap(struct flows *flows, flow_sender *to_libslirp, void *context);

/* Gives each connection without a socket a segment that the guest must answer, when that is due. */
void flows_probe(struct flows *flows, flow_sender *to_guest, void *context);

/* Sends callers' SYNs in libslirp's place, one at a time for each port, and repeats them soon. A
 * burst, as after a wake-up, would overflow the server's backlog, and libslirp's retransmissions
 * would come in ever later bursts again. */
void flows_send_syns(struct flows *flows, flow_sender *to_guest, void *context);

void flows_state(struct flows *flows, struct state *state, uint32_t tag);
