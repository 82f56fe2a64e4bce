#include "devices/net/forwards.h"

#include <string.h>

#include "devices/net/policy.h"
#include "host/net.h"

#define FIRST_AUTOMATIC_PORT 32768
#define LOOPBACK "127.0.0.1"

static bool forward_refuse(const struct forward *forward, int status, struct error *error)
{
    const char *remedy = status == UV_EACCES ? "the port is privileged or reserved"
                         : status == UV_EADDRNOTAVAIL || status == UV_EAFNOSUPPORT
                             ? "the host has no such address"
                             : "choose another port, or leave it out";
    return error_set(error, ERR_PORT_UNAVAILABLE, "cannot publish on %s port %u/%s: %s; %s",
                     forward->host_address, forward->host_port, forward->udp ? "udp" : "tcp",
                     uv_strerror(status), remedy);
}

int forward_listen(const struct forward *forward, uint16_t port, struct error *error)
{
    struct sockaddr_in6 address;
    int status = strchr(forward->host_address, ':')
                     ? uv_ip6_addr(forward->host_address, port, &address)
                     : uv_ip4_addr(forward->host_address, port, (struct sockaddr_in *)&address);
    int socket = status ?: host_net_listen((struct sockaddr *)&address, forward->udp);
    if (socket < 0) {
        forward_refuse(forward, socket, error);
        return -1;
    }
    return socket;
}

/* libslirp binds UDP ports as shareable, so it would not notice another such holder, and on Windows
 * it loses the cause of a failure. Returns the port, which the host chooses for 0; or 0. */
static uint16_t port_probe(const struct forward *forward, uint16_t port, struct error *error)
{
    int socket = forward_listen(forward, port, error);
    if (socket < 0)
        return 0;
    port = host_net_local_port(socket);
    host_net_close(socket);
    return port;
}

static int first_socket_note(int socket, int events __attribute__((unused)), void *first)
{
    if (*(int *)first < 0)
        *(int *)first = socket;
    return -1;
}

/* Returns the port, or 0. */
static uint16_t libslirp_listen(const struct forward *forward, Slirp *slirp, uint16_t port,
                                struct error *error)
{
    struct sockaddr_in host,
        guest = {.sin_family = AF_INET, .sin_port = htons(forward->guest_port)};
    memcpy(&guest.sin_addr, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_GUEST}, 4);
    if (forward->udp && !(port = port_probe(forward, port, error)))
        return 0;
    if (uv_ip4_addr(forward->host_address, port, &host) ||
        slirp_add_hostxfwd(slirp, (struct sockaddr *)&host, sizeof host, (struct sockaddr *)&guest,
                           sizeof guest, forward->udp ? SLIRP_HOSTFWD_UDP : 0) < 0) {
        if (port_probe(forward, port, error))
            forward_refuse(forward, UV_EADDRINUSE, error);
        return 0;
    }
    if (forward->udp)
        return port;
    /* libslirp does not return the socket, but lists its newest TCP socket first. Its own backlog
     * of one would make simultaneous callers wait a second or more. */
    int listener = -1;
    slirp_pollfds_fill(slirp, &(uint32_t){0}, first_socket_note, &listener);
    listen(listener, SOMAXCONN);
    return host_net_local_port(listener);
}

static void libslirp_unlisten(const struct forward *forward, Slirp *slirp, const char *address)
{
    struct sockaddr_in host;
    uv_ip4_addr(address, forward->libslirp_port, &host);
    slirp_remove_hostxfwd(slirp, (struct sockaddr *)&host, sizeof host,
                          forward->udp ? SLIRP_HOSTFWD_UDP : 0);
}

static bool needs_relay(const struct forward *forward)
{
    return forward->is_lent || strchr(forward->host_address, ':');
}

static int relay_listen(const struct forward *forward, uint16_t port, struct error *error)
{
    if (!forward->adopted)
        return forward_listen(forward, port, error);
    int listener = host_net_from_file(*forward->adopted);
    if (listener < 0)
        forward_refuse(forward, UV_EMFILE, error);
    return listener;
}

static bool relay_open(struct forward *forward, const struct forward_hosts *hosts, uint16_t port,
                       struct error *error)
{
    int listener = relay_listen(forward, port, error);
    if (listener < 0)
        return false;
    forward->bound_port = host_net_local_port(listener);
    struct forward inner = {forward->udp, LOOPBACK, .guest_port = forward->guest_port};
    forward->libslirp_port = libslirp_listen(&inner, hosts->slirp, 0, error);
    if (!forward->libslirp_port) {
        host_net_close(listener);
        return false;
    }
    forward->relay = relay_create(hosts->relays, listener, forward->udp, forward->libslirp_port);
    if (forward->relay)
        return true;
    libslirp_unlisten(forward, hosts->slirp, LOOPBACK);
    return forward_refuse(forward, UV_ENOMEM, error);
}

/* A forward that is not open has the port 0. */
static bool forward_open(struct forward *forward, const struct forward_hosts *hosts, uint16_t port,
                         struct error *error)
{
    forward->relay = NULL;
    if (!needs_relay(forward))
        forward->bound_port = forward->libslirp_port =
            libslirp_listen(forward, hosts->slirp, port, error);
    else if (!relay_open(forward, hosts, port, error))
        forward->bound_port = 0;
    forward->adopted = NULL;
    return forward->bound_port != 0;
}

static void forward_close(const struct forward *forward, const struct forward_hosts *hosts)
{
    if (!forward->bound_port)
        return;
    libslirp_unlisten(forward, hosts->slirp, forward->relay ? LOOPBACK : forward->host_address);
    if (forward->relay)
        relay_destroy(forward->relay);
}

bool forward_equals(const struct forward *one, const struct forward *other)
{
    return one->udp == other->udp && one->host_port == other->host_port &&
           one->guest_port == other->guest_port && !strcmp(one->host_address, other->host_address);
}

/* Passes an old forward's port on to the first equal forward in `next` that has none yet. Returns
 * whether that one has taken over the sockets too. */
static bool forward_hand_over(const struct forward *old, struct forwards *next, bool *inherited)
{
    for (unsigned i = 0; i < next->count && old->bound_port; i++) {
        struct forward *successor = &next->list[i];
        if (successor->bound_port || !forward_equals(old, successor))
            continue;
        successor->bound_port = old->bound_port;
        if (needs_relay(successor) != needs_relay(old))
            return false;
        successor->adopted = NULL;
        successor->libslirp_port = old->libslirp_port;
        successor->relay = old->relay;
        inherited[i] = true;
        return true;
    }
    return false;
}

/* After a failure, those that it has opened are closed again. */
static bool forwards_open(struct forwards *next, const struct forward_hosts *hosts,
                          const bool *inherited, struct error *error)
{
    for (unsigned i = 0; i < next->count; i++) {
        struct forward *forward = &next->list[i];
        if (inherited[i] ||
            forward_open(forward, hosts, forward->bound_port ?: forward->host_port, error))
            continue;
        while (i--)
            if (!inherited[i])
                forward_close(&next->list[i], hosts);
        return false;
    }
    return true;
}

bool forwards_change(struct forwards *current, const struct forward_hosts *hosts,
                     const struct forwards *wanted, struct error *error)
{
    struct forwards next;
    bool kept[FORWARDS_MAX] = {0}, inherited[FORWARDS_MAX] = {0};
    next.count = wanted->count;
    for (unsigned i = 0; i < next.count; i++) {
        next.list[i] = wanted->list[i];
        next.list[i].bound_port = 0;
    }
    for (unsigned i = 0; i < current->count; i++) {
        kept[i] = forward_hand_over(&current->list[i], &next, inherited);
        if (!kept[i])
            forward_close(&current->list[i], hosts);
    }
    if (forwards_open(&next, hosts, inherited, error)) {
        current->count = next.count;
        memcpy(current->list, next.list, next.count * sizeof *next.list);
        return true;
    }
    struct error ignored;
    for (unsigned i = 0; i < current->count; i++)
        if (!kept[i] && current->list[i].bound_port)
            forward_open(&current->list[i], hosts, current->list[i].bound_port, &ignored);
    return false;
}

/* The first forward, of those not `matched` yet, that a saved one can stand for; or the count. */
static unsigned forward_match(const struct forwards *forwards, const struct forward *saved,
                              const bool *matched)
{
    for (unsigned i = 0; i < forwards->count; i++) {
        const struct forward *now = &forwards->list[i];
        if (!matched[i] && now->udp == saved->udp && now->guest_port == saved->guest_port &&
            (!now->host_port || now->host_port == saved->bound_port))
            return i;
    }
    return forwards->count;
}

/* Moves an automatic forward back to its saved port. A saved state is untrusted, so the port must
 * be one that the host could have chosen. */
static void forward_restore_port(struct forward *forward, const struct forward_hosts *hosts,
                                 uint16_t port)
{
    struct forward moved = *forward;
    if (!forward->host_port && port >= FIRST_AUTOMATIC_PORT && port != forward->bound_port &&
        forward_open(&moved, hosts, port, &(struct error){0})) {
        forward_close(forward, hosts);
        *forward = moved;
    }
}

void forwards_state(struct forwards *forwards, const struct forward_hosts *hosts,
                    struct state *state, uint32_t tag)
{
    bool matched[FORWARDS_MAX] = {0};
    uint32_t count = state_loading(state) ? FORWARDS_MAX : forwards->count;
    for (uint32_t i = 0; i < count && state_enter(state, tag, i); i++) {
        struct forward saved = forwards->list[i];
        state_bool(state, 1, &saved.udp);
        state_u16(state, 2, &saved.guest_port);
        state_u16(state, 3, &saved.bound_port);
        state_leave(state);
        unsigned index = forward_match(forwards, &saved, matched);
        if (state_loading(state) && index < forwards->count) {
            matched[index] = true;
            forward_restore_port(&forwards->list[index], hosts, saved.bound_port);
        }
    }
}
