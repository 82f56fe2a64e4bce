/* Holds a sleeping VM's published ports open. The daemon only polls the sockets, and hands the same
 * ones to the next worker, so a new connection waits in the host's backlog and is never lost. */
#include <stdlib.h>
#include <string.h>

#include "daemon/boot/network.h"
#include "daemon/vm/internal.h"
#include "devices/net/forwards.h"
#include "host/net.h"

enum { REJECTED_MAX = 512 };

struct listener {
    uv_poll_t poll; /* first, for its callback */
    int socket;
    bool is_polled; /* the handle has been initialized */
};

/* The polls belong to the loop's thread. */
struct listeners {
    struct vm *vm;
    unsigned count, open_polls;
    struct listener list[];
};

static void on_connection(uv_poll_t *poll, int status, int events);

static void polls_start(void *argument)
{
    struct listeners *listeners = argument;
    for (unsigned i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->list[i];
        if (!listener->is_polled &&
            uv_poll_init_socket(&listeners->vm->service->loop, &listener->poll,
                                (uv_os_sock_t)listener->socket) == 0) {
            listener->is_polled = true;
            listener->poll.data = listeners;
            listeners->open_polls++;
        }
        if (listener->is_polled)
            uv_poll_start(&listener->poll, UV_READABLE, on_connection);
    }
}

/* All are accepted before any is reset, or a client that reconnects at once would be rejected
 * again. */
static void connections_reject(int listener)
{
    int connections[REJECTED_MAX];
    unsigned count = 0;
    while (count < REJECTED_MAX && (connections[count] = host_net_accept(listener)) >= 0)
        count++;
    for (unsigned i = 0; i < count; i++) {
        host_net_set_abortive(connections[i], true);
        host_net_close(connections[i]);
    }
    while (count < REJECTED_MAX && host_net_receive(listener, &(char){0}, 1, NULL) >= 0)
        count++; /* a datagram */
}

/* Resets the waiting connections so that their clients do not hang. The next connection tries to
 * wake the VM again. */
static void wake_give_up(struct vm *vm, const struct error *cause)
{
    struct error removed;
    if (!vm_lock(vm, VM_ANY, "wake", &removed))
        return;
    error_log(cause, "the callers of VM %s are turned away", vm->name);
    struct listeners *listeners = vm->idle.listeners;
    for (unsigned i = 0; listeners && i < listeners->count; i++)
        connections_reject(listeners->list[i].socket);
    if (listeners)
        service_call(vm->service, polls_start, listeners);
    vm_unlock(vm);
}

static void wake_for_connection(void *argument)
{
    struct vm *vm = argument;
    struct error error;
    if (vm_keep_awake(vm, &error))
        vm_let_sleep(vm);
    else
        wake_give_up(vm, &error);
    vm_release(vm);
}

static void on_connection(uv_poll_t *poll, int status __attribute__((unused)),
                          int events __attribute__((unused)))
{
    struct listeners *listeners = poll->data;
    struct vm *vm = listeners->vm;
    service_lock(vm->service);
    bool has_thread = vm_detach(vm, wake_for_connection, vm);
    service_unlock(vm->service);
    for (unsigned i = 0; has_thread && i < listeners->count; i++)
        if (listeners->list[i].is_polled)
            uv_poll_stop(&listeners->list[i].poll);
}

static void on_closed(uv_handle_t *poll)
{
    struct listeners *listeners = poll->data;
    if (--listeners->open_polls == 0)
        free(listeners);
}

static void listeners_destroy(void *argument)
{
    struct listeners *listeners = argument;
    for (unsigned i = 0; i < listeners->count; i++) {
        if (listeners->list[i].is_polled)
            uv_close((uv_handle_t *)&listeners->list[i].poll, on_closed);
        host_net_close(listeners->list[i].socket);
    }
    if (!listeners->open_polls)
        free(listeners);
}

static void listeners_set(struct vm *vm, struct listeners *listeners)
{
    service_lock(vm->service);
    vm->idle.listeners = listeners;
    service_unlock(vm->service);
}

void vm_close_ports(struct vm *vm)
{
    vm_assert_locked(vm);
    if (!vm->idle.listeners)
        return;
    service_call(vm->service, listeners_destroy, vm->idle.listeners);
    listeners_set(vm, NULL);
}

static unsigned forward_count(const struct vm *vm)
{
    return (unsigned)json_array_size(json_object_get(record_settings(vm->record), "publish"));
}

typedef int socket_source(const void *context, unsigned index, struct error *error);

static bool ports_hold(struct vm *vm, socket_source *source, const void *context,
                       struct error *error)
{
    unsigned count = forward_count(vm);
    struct listeners *listeners = calloc(1, sizeof *listeners + count * sizeof *listeners->list);
    if (!listeners)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    listeners->vm = vm;
    for (; listeners->count < count; listeners->count++) {
        int socket = source(context, listeners->count, error);
        if (socket < 0) {
            listeners_destroy(listeners);
            return false;
        }
        listeners->list[listeners->count].socket = socket;
    }
    listeners_set(vm, listeners);
    service_call(vm->service, polls_start, listeners);
    return true;
}

static int lent_socket_copy(const void *context, unsigned index, struct error *error)
{
    const struct host_files *sockets = context;
    int socket = index < sockets->count ? host_net_from_file(sockets->files[index]) : -1;
    if (socket < 0)
        error_set(error, ERR_PORT_UNAVAILABLE, "a published port cannot be kept open");
    return socket;
}

bool vm_hold_lent_ports(struct vm *vm, const struct host_files *sockets, struct error *error)
{
    return ports_hold(vm, lent_socket_copy, sockets, error);
}

static int socket_reopen(const void *context, unsigned index, struct error *error)
{
    const struct machine_forward *held =
        &((const struct machine_backends *)context)->forwards[index];
    struct forward forward = {.udp = held->udp, .host_port = (uint16_t)held->host_port};
    memcpy(forward.host_address, held->host_address, sizeof forward.host_address);
    return forward_listen(&forward, forward.host_port, error);
}

bool vm_reopen_ports(struct vm *vm, struct error *error)
{
    struct machine_backends backends;
    if (!network_configure(record_settings(vm->record), &backends, error))
        return false;
    json_t *ports = record_held_ports(vm->record);
    for (unsigned i = 0; i < backends.forward_count; i++)
        if (!backends.forwards[i].host_port)
            backends.forwards[i].host_port = (unsigned)json_integer_value(json_array_get(ports, i));
    return ports_hold(vm, socket_reopen, &backends, error);
}

json_t *vm_held_ports(const struct vm *vm)
{
    json_t *ports = json_array();
    for (unsigned i = 0; i < vm->idle.listeners->count; i++)
        json_array_append_new(
            ports, json_integer(host_net_local_port(vm->idle.listeners->list[i].socket)));
    return ports;
}

bool vm_return_ports(struct vm *vm, struct machine_backends *backends, struct host_files *files,
                     struct error *error)
{
    if (!vm_is_asleep(vm))
        vm_close_ports(vm); /* as when a snapshot takes the place of the sleeping guest */
    const struct listeners *listeners = vm->idle.listeners;
    for (unsigned i = 0; listeners && i < listeners->count && i < backends->forward_count; i++) {
        uv_file copy = host_net_to_file(listeners->list[i].socket);
        if (copy < 0)
            return error_set(error, ERR_OUT_OF_RESOURCES, "the service has too many open files");
        backends->forwards[i].listener = files->files[files->count++] = copy;
    }
    return true;
}
