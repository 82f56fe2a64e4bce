#include "devices/net/stack.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "devices/net/policy.h"
#include "host/net.h"

#define NS_PER_MS 1000000
#define SHORT_TIMEOUT_MS 20
#define BATCH_POLL_SOCKETS_MAX 64 /* polling more would take longer than waking the thread */

/* The most that libslirp allows. It refuses larger IPv6 packets, such as offloaded segments. */
#define MTU 65521

/* This bounds libslirp's segments, which are large as its cost is per segment. It announces a
 * reopened window only once that has grown by two of them, and a waiting guest may still have 1,459
 * of the window's 65,535 bytes. */
#define MRU 32000

_Static_assert(HOST_POLL_IN == (int)SLIRP_POLL_IN && HOST_POLL_OUT == (int)SLIRP_POLL_OUT &&
                   HOST_POLL_URGENT == (int)SLIRP_POLL_PRI &&
                   HOST_POLL_ERROR == (int)SLIRP_POLL_ERR &&
                   HOST_POLL_HANGUP == (int)SLIRP_POLL_HUP,
               "events pass between libslirp and the poller unchanged");

struct watch_list {
    struct host_poll *sockets;
    unsigned count, capacity;
    unsigned owners_count; /* the first are the owner's, and the rest libslirp's */
    uint64_t deadline_ms;
};

struct stack {
    struct stack_owner owner;
    uv_mutex_t lock;
    uv_mutex_t sleep; /* held by the thread for as long as it waits on `watched` */
    uv_thread_t thread;
    struct host_poller *poller;
    struct host_poller *batch_poller; /* for batch_poll(), as the thread is waiting in `poller` */
    Slirp *slirp;
    struct stack_socket *sockets, *next_to_serve;
    struct watch_list watched, wanted;
    bool has_batch_run; /* on another thread, since `watched` was made */
    bool sockets_closed, woken, stopping, has_short_timeout;
    /* libslirp has one timer, for router advertisements. */
    SlirpTimerCb timer_expired;
    void *timer_argument;
    uint64_t timer_deadline_ms;
};

static uint64_t now_ms(void)
{
    return uv_hrtime() / NS_PER_MS;
}

static ssize_t on_send_packet(const void *frame, size_t size, void *opaque)
{
    struct stack *stack = opaque;
    stack->owner.output(stack->owner.context, frame, size);
    return (ssize_t)size;
}

static void on_guest_error(const char *message __attribute__((unused)),
                           void *opaque __attribute__((unused)))
{
}

static int64_t on_clock_get_ns(void *opaque __attribute__((unused)))
{
    return (int64_t)uv_hrtime();
}

static void *on_timer_new(SlirpTimerCb expired, void *argument, void *opaque)
{
    struct stack *stack = opaque;
    stack->timer_expired = expired;
    stack->timer_argument = argument;
    return &stack->timer_deadline_ms;
}

static void on_timer_mod(void *timer, int64_t deadline_ms, void *opaque __attribute__((unused)))
{
    *(uint64_t *)timer = (uint64_t)deadline_ms;
}

static void on_timer_free(void *timer, void *opaque)
{
    on_timer_mod(timer, INT64_MAX, opaque);
}

static void on_socket_opened(int socket, void *opaque)
{
    struct stack *stack = opaque;
    if (socket >= 0)
        stack->owner.socket_opened(stack->owner.context, socket);
}

/* A closed socket's number may be reused at once, so comparing watch lists would miss the
 * change. */
static void on_socket_closing(int socket, void *opaque)
{
    struct stack *stack = opaque;
    stack->sockets_closed = true;
    if (socket >= 0)
        stack->owner.socket_closing(stack->owner.context, socket);
}

void stack_add_socket(struct stack *stack, struct stack_socket *socket)
{
    socket->index = -1;
    socket->link = &stack->sockets;
    socket->next = stack->sockets;
    if (socket->next)
        socket->next->link = &socket->next;
    stack->sockets = socket;
}

void stack_remove_socket(struct stack *stack, struct stack_socket *socket)
{
    if (stack->next_to_serve == socket)
        stack->next_to_serve = socket->next;
    *socket->link = socket->next;
    if (socket->next)
        socket->next->link = socket->link;
    host_net_close(socket->socket);
    stack->sockets_closed = true;
}

static void on_notify(void *opaque __attribute__((unused)))
{
}

static int watch_list_add(int socket, int events, void *opaque)
{
    struct watch_list *list = opaque;
    if (list->count == list->capacity) {
        unsigned capacity = 2 * list->capacity + 16;
        struct host_poll *larger = realloc(list->sockets, capacity * sizeof *larger);
        if (!larger)
            return -1;
        list->sockets = larger;
        list->capacity = capacity;
    }
    list->sockets[list->count] = (struct host_poll){.socket = socket, .wanted = events};
    return (int)list->count++;
}

static int watch_list_ready(int index, void *opaque)
{
    return ((struct watch_list *)opaque)->sockets[index].ready;
}

static int watch_list_fill(struct watch_list *list, struct stack *stack)
{
    uint32_t timeout_ms = stack->has_short_timeout ? SHORT_TIMEOUT_MS : 1000;
    list->count = 0;
    for (struct stack_socket *own = stack->sockets; own; own = own->next)
        own->index = own->wanted ? watch_list_add(own->socket, own->wanted, list) : -1;
    list->owners_count = list->count;
    slirp_pollfds_fill(stack->slirp, &timeout_ms, watch_list_add, list);
    list->deadline_ms = now_ms() + timeout_ms;
    return (int)timeout_ms;
}

/* libslirp lists its sockets in a steady order. */
static bool watch_list_covers(const struct watch_list *list, const struct watch_list *wanted)
{
    unsigned at = 0;
    for (unsigned i = 0; i < wanted->count; i++) {
        const struct host_poll *one = &wanted->sockets[i];
        while (at < list->count && list->sockets[at].socket != one->socket)
            at++;
        if (at == list->count || one->wanted & ~list->sockets[at].wanted)
            return false;
    }
    return list->deadline_ms <= wanted->deadline_ms;
}

static void sockets_serve(struct stack *stack, struct watch_list *watched)
{
    for (unsigned i = watched->owners_count; i < watched->count; i++)
        if (watched->sockets[i].ready & (HOST_POLL_ERROR | HOST_POLL_HANGUP))
            stack->owner.socket_troubled(stack->owner.context, &watched->sockets[i]);
    slirp_pollfds_poll(stack->slirp, 0, watch_list_ready, watched);
    stack->next_to_serve = stack->sockets;
    for (struct stack_socket *own; (own = stack->next_to_serve);) {
        stack->next_to_serve = own->next;
        if (own->index >= 0 && watched->sockets[own->index].ready)
            own->serve(own, watched->sockets[own->index].ready);
    }
}

static void stack_run(void *argument)
{
    struct stack *stack = argument;
    struct watch_list *watched = &stack->watched;
    uv_mutex_lock(&stack->lock);
    while (!stack->stopping) {
        int timeout_ms = watch_list_fill(watched, stack);
        stack->has_batch_run = stack->sockets_closed = stack->woken = false;
        uv_mutex_lock(&stack->sleep);
        uv_mutex_unlock(&stack->lock);
        bool woken = host_poller_wait(stack->poller, watched->sockets, watched->count, timeout_ms);
        uv_mutex_unlock(&stack->sleep);
        uv_mutex_lock(&stack->lock);
        if (stack->has_batch_run) {
            watch_list_fill(watched, stack);
            woken |= host_poller_wait(stack->poller, watched->sockets, watched->count, 0);
        }
        sockets_serve(stack, watched);
        if (woken)
            stack->owner.woken(stack->owner.context);
        if (now_ms() >= stack->timer_deadline_ms) {
            stack->timer_deadline_ms = UINT64_MAX;
            stack->timer_expired(stack->timer_argument);
        }
        stack->has_short_timeout = stack->owner.batch_end(stack->owner.context);
    }
    uv_mutex_unlock(&stack->lock);
}

void stack_wake(struct stack *stack)
{
    host_poller_wake(stack->poller);
}

int stack_bell(const struct stack *stack)
{
    return host_poller_bell(stack->poller);
}

Slirp *stack_lock(struct stack *stack)
{
    uv_mutex_lock(&stack->lock);
    return stack->slirp;
}

Slirp *stack_lock_unwatched(struct stack *stack)
{
    uv_mutex_lock(&stack->lock);
    stack_wake(stack);
    uv_mutex_lock(&stack->sleep);
    uv_mutex_unlock(&stack->sleep);
    return stack->slirp;
}

static bool watch_is_outdated(struct stack *stack)
{
    watch_list_fill(&stack->wanted, stack);
    return stack->sockets_closed || !watch_list_covers(&stack->watched, &stack->wanted);
}

/* Serves the sockets that are ready on the batch's own thread, and returns whether the stack's
 * thread can go on sleeping. In a download, an acknowledgement makes room for data that is already
 * waiting; once that is read the buffer is full again, and there is nothing new to watch. */
static bool batch_poll(struct stack *stack)
{
    struct watch_list *wanted = &stack->wanted;
    if (stack->sockets_closed || wanted->count > BATCH_POLL_SOCKETS_MAX)
        return false;
    host_poller_wait(stack->batch_poller, wanted->sockets, wanted->count, 0);
    sockets_serve(stack, wanted);
    stack->has_short_timeout = stack->owner.batch_end(stack->owner.context);
    return !watch_is_outdated(stack);
}

void stack_unlock(struct stack *stack)
{
    stack->has_short_timeout = stack->owner.batch_end(stack->owner.context);
    stack->has_batch_run = true;
    bool wake = !stack->woken && watch_is_outdated(stack) && !batch_poll(stack);
    stack->woken |= wake;
    uv_mutex_unlock(&stack->lock);
    if (wake)
        stack_wake(stack);
}

static Slirp *slirp_create(struct stack *stack)
{
    static const SlirpCb callbacks = {
        .send_packet = on_send_packet,
        .guest_error = on_guest_error,
        .clock_get_ns = on_clock_get_ns,
        .timer_new = on_timer_new,
        .timer_free = on_timer_free,
        .timer_mod = on_timer_mod,
        .register_poll_fd = on_socket_opened,
        .unregister_poll_fd = on_socket_closing,
        .notify = on_notify,
    };
    SlirpConfig config = {.version = 3,
                          .in_enabled = true,
                          .in6_enabled = true,
                          .vprefix_len = 64,
                          .if_mtu = MTU,
                          .if_mru = MRU};
    memcpy(&config.vnetwork, (uint8_t[]){POLICY_NETWORK_IPV4, 0}, 4);
    memcpy(&config.vnetmask, (uint8_t[]){255, 255, 255, 0}, 4);
    memcpy(&config.vhost, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_GATEWAY}, 4);
    memcpy(&config.vnameserver, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_NAME_SERVER}, 4);
    memcpy(&config.vdhcp_start, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_GUEST}, 4);
    memcpy(&config.vprefix_addr6, (uint8_t[]){POLICY_NETWORK_IPV6, 0}, 16);
    memcpy(&config.vhost6, (uint8_t[]){POLICY_NETWORK_IPV6, POLICY_GATEWAY}, 16);
    memcpy(&config.vnameserver6, (uint8_t[]){POLICY_NETWORK_IPV6, POLICY_NAME_SERVER}, 16);
    return slirp_new(&config, &callbacks, stack);
}

static void stack_free(struct stack *stack)
{
    if (stack->slirp)
        slirp_cleanup(stack->slirp);
    if (stack->poller)
        host_poller_destroy(stack->poller);
    if (stack->batch_poller)
        host_poller_destroy(stack->batch_poller);
    uv_mutex_destroy(&stack->lock);
    uv_mutex_destroy(&stack->sleep);
    free(stack->watched.sockets);
    free(stack->wanted.sockets);
    free(stack);
}

static bool stack_start(struct stack *stack)
{
    stack->poller = host_poller_create();
    stack->batch_poller = host_poller_create();
    if (!stack->poller || !stack->batch_poller)
        return false;
    stack->slirp = slirp_create(stack);
    if (!stack->slirp)
        return false;
    return uv_thread_create(&stack->thread, stack_run, stack) == 0;
}

struct stack *stack_create(const struct stack_owner *owner, struct error *error)
{
    struct stack *stack = calloc(1, sizeof *stack);
    if (stack) {
        stack->owner = *owner;
        stack->timer_deadline_ms = UINT64_MAX;
        uv_mutex_init(&stack->lock);
        uv_mutex_init(&stack->sleep);
        if (stack_start(stack))
            return stack;
        stack_free(stack);
    }
    error_set(error, ERR_OUT_OF_RESOURCES,
              "cannot start the network: the host is out of resources");
    return NULL;
}

void stack_destroy(struct stack *stack)
{
    uv_mutex_lock(&stack->lock);
    stack->stopping = true;
    uv_mutex_unlock(&stack->lock);
    stack_wake(stack);
    uv_thread_join(&stack->thread);
    stack_free(stack);
}
