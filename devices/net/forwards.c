#include "devices/net/forwards.h"

#include <slirp/libslirp.h>
#include <string.h>
#include <uv.h>

#include "devices/net/policy.h"

#define FIRST_AUTOMATIC_PORT 32768

static bool forward_refuse(const struct forward *forward, int status, struct error *error)
{
    const char *remedy = status == UV_EACCES          ? "the port is privileged or reserved"
                         : status == UV_EADDRNOTAVAIL ? "the host has no such address"
                                                      : "choose another port, or leave it out";
    return error_set(error, ERR_PORT_UNAVAILABLE, "cannot publish on %s port %u/%s: %s; %s",
                     forward->host_address, forward->host_port, forward->udp ? "udp" : "tcp",
                     uv_strerror(status), remedy);
}

/* libslirp binds UDP ports as shareable, so it would not notice another such holder, and on Windows
 * it loses the cause of a failure. Fills in the port if it is 0. */
static int port_probe(bool udp, struct sockaddr_in *address)
{
    uv_loop_t loop;
    union uv_any_handle probe;
    struct sockaddr *name = (struct sockaddr *)address;
    int size = sizeof *address, status = uv_loop_init(&loop);
    if (status)
        return status;
    if (udp) {
        uv_udp_init(&loop, &probe.udp);
        status = uv_udp_bind(&probe.udp, name, 0) ?: uv_udp_getsockname(&probe.udp, name, &size);
    } else {
        uv_tcp_init(&loop, &probe.tcp);
        status = uv_tcp_bind(&probe.tcp, name, 0) ?: uv_tcp_getsockname(&probe.tcp, name, &size);
    }
    uv_close(&probe.handle, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return status;
}

static int first_socket_note(int socket, int events __attribute__((unused)), void *first)
{
    if (*(int *)first < 0)
        *(int *)first = socket;
    return -1;
}

static bool forward_open(struct forward *forward, Slirp *slirp, uint16_t port, struct error *error)
{
    struct sockaddr_in host,
        guest = {.sin_family = AF_INET, .sin_port = htons(forward->guest_port)};
    memcpy(&guest.sin_addr, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_GUEST}, 4);
    socklen_t size = sizeof host;
    if (uv_ip4_addr(forward->host_address, port, &host))
        return error_set(error, ERR_INVALID_CONFIG, "cannot publish on '%s': not an IPv4 address",
                         forward->host_address);
    int status = forward->udp ? port_probe(true, &host) : 0;
    if (status)
        return forward_refuse(forward, status, error);
    if (slirp_add_hostxfwd(slirp, (struct sockaddr *)&host, size, (struct sockaddr *)&guest,
                           sizeof guest, forward->udp ? SLIRP_HOSTFWD_UDP : 0) < 0)
        return forward_refuse(forward, port_probe(forward->udp, &host) ?: UV_EADDRINUSE, error);
    if (!forward->udp) {
        /* libslirp does not return the socket, but lists its newest TCP socket first. Its own
         * backlog of one would make simultaneous callers wait a second or more. */
        int listener = -1;
        slirp_pollfds_fill(slirp, &(uint32_t){0}, first_socket_note, &listener);
        listen(listener, SOMAXCONN);
        getsockname(listener, (struct sockaddr *)&host, &size);
    }
    forward->bound_port = ntohs(host.sin_port);
    return true;
}

static void forward_close(const struct forward *forward, Slirp *slirp)
{
    struct sockaddr_in host;
    uv_ip4_addr(forward->host_address, forward->bound_port, &host);
    slirp_remove_hostxfwd(slirp, (struct sockaddr *)&host, sizeof host,
                          forward->udp ? SLIRP_HOSTFWD_UDP : 0);
}

static bool forward_equals(const struct forward *one, const struct forward *other)
{
    return one->udp == other->udp && one->host_port == other->host_port &&
           one->guest_port == other->guest_port && !strcmp(one->host_address, other->host_address);
}

static void forwards_reopen(struct forwards *forwards, Slirp *slirp, const bool *kept)
{
    struct error ignored;
    for (unsigned i = 0; i < forwards->count; i++) {
        struct forward *forward = &forwards->list[i];
        if (!kept[i] && !forward_open(forward, slirp, forward->bound_port, &ignored))
            forward->bound_port = 0;
    }
}

bool forwards_change(struct forwards *current, Slirp *slirp, const struct forwards *wanted,
                     struct error *error)
{
    struct forwards next = *wanted;
    bool kept[FORWARDS_MAX] = {0}, inherited[FORWARDS_MAX] = {0};
    for (unsigned old = 0; old < current->count; old++) {
        const struct forward *forward = &current->list[old];
        for (unsigned i = 0; i < next.count && !kept[old] && forward->bound_port; i++) {
            if (!inherited[i] && forward_equals(forward, &next.list[i])) {
                next.list[i] = *forward;
                kept[old] = inherited[i] = true;
            }
        }
        if (!kept[old])
            forward_close(forward, slirp);
    }
    for (unsigned i = 0; i < next.count; i++) {
        if (inherited[i] || forward_open(&next.list[i], slirp, next.list[i].host_port, error))
            continue;
        while (i--)
            if (!inherited[i])
                forward_close(&next.list[i], slirp);
        forwards_reopen(current, slirp, kept);
        return false;
    }
    *current = next;
    return true;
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

/* A state is not trusted to name a port that the host would not have chosen. */
static void forward_return(struct forward *forward, Slirp *slirp, uint16_t port)
{
    struct forward moved = *forward;
    if (!forward->host_port && port >= FIRST_AUTOMATIC_PORT &&
        forward_open(&moved, slirp, port, &(struct error){0})) {
        forward_close(forward, slirp);
        *forward = moved;
    }
}

void forwards_state(struct forwards *forwards, Slirp *slirp, struct state *state, uint32_t tag)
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
            forward_return(&forwards->list[index], slirp, saved.bound_port);
        }
    }
}
