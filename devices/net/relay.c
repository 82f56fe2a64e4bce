#include "devices/net/relay.h"

#include <stdlib.h>
#include <string.h>

#include "devices/net/policy.h"
#include "host/net.h"

#define CALLER_LIFETIME_NS UINT64_C(240000000000) /* as libslirp's own UDP sockets have */

struct relay {
    struct stack_socket listener; /* first, as in the structs below, for its callback */
    struct relays *relays;
    struct sockaddr_in inner;
    struct relay_caller *callers; /* the latest first */
};

struct relay_end {
    struct stack_socket socket;
    struct relay_connection *connection;
    struct relay_end *other;
    bool has_ended;  /* it has no more to read */
    bool is_blocked; /* the other end has no room for what it has */
};

struct relay_connection {
    struct relay_end outer, inner;
    struct relays *relays;
    struct relay_connection *next, **link;
};

/* Each sender of datagrams gets a socket, by which the guest's answers are told apart. */
struct relay_caller {
    struct stack_socket inner;
    struct relay *relay;
    struct sockaddr_storage address;
    uint64_t last_ns;
    struct relay_caller *next;
};

static void connection_close(struct relay_connection *connection)
{
    *connection->link = connection->next;
    if (connection->next)
        connection->next->link = connection->link;
    stack_remove_socket(connection->relays->stack, &connection->outer.socket);
    stack_remove_socket(connection->relays->stack, &connection->inner.socket);
    free(connection);
}

static void end_update(struct relay_end *end)
{
    end->socket.wanted = (end->has_ended || end->is_blocked ? 0 : HOST_POLL_IN) |
                         (end->other->is_blocked ? HOST_POLL_OUT : 0);
}

/* Takes from the socket only what the other has room for, so a connection needs no buffer. */
static bool end_forward(struct relay_end *from)
{
    struct relays *relays = from->connection->relays;
    int source = from->socket.socket, sink = from->other->socket.socket;
    int size = host_net_peek(source, relays->buffer, sizeof relays->buffer);
    from->is_blocked = false;
    if (size < 0)
        return size == UV_EAGAIN;
    relays->last_traffic_ns = uv_hrtime();
    if (size == 0) {
        from->has_ended = true;
        host_net_set_abortive(sink, false);
        host_net_finish_sending(sink);
        return true;
    }
    int sent = host_net_send(sink, relays->buffer, (size_t)size, NULL);
    from->is_blocked = sent < size;
    if (sent < 0)
        return sent == UV_EAGAIN;
    return host_net_receive(source, relays->buffer, (size_t)sent, NULL) == sent;
}

static void end_serve(struct stack_socket *socket, int ready)
{
    struct relay_end *end = (struct relay_end *)socket, *other = end->other;
    bool ok = true;
    if (socket->wanted & HOST_POLL_IN && ready != HOST_POLL_OUT)
        ok = end_forward(end);
    if (ok && other->is_blocked && ready != HOST_POLL_IN)
        ok = end_forward(other);
    end_update(end);
    end_update(other);
    if (!ok || (end->has_ended && other->has_ended))
        connection_close(end->connection);
}

/* Closing it resets the connection, until the other end's FIN has been passed on. */
static void end_init(struct relay_connection *connection, struct relay_end *end, int socket)
{
    end->socket = (struct stack_socket){.socket = socket, .serve = end_serve};
    end->connection = connection;
    end->other = end == &connection->outer ? &connection->inner : &connection->outer;
    host_net_set_abortive(socket, true);
    end_update(end);
    stack_add_socket(connection->relays->stack, &end->socket);
}

static void connection_accept(struct stack_socket *listener, int ready __attribute__((unused)))
{
    struct relay *relay = (struct relay *)listener;
    struct relays *relays = relay->relays;
    int outer = host_net_accept(listener->socket);
    if (outer < 0)
        return;
    relays->last_traffic_ns = uv_hrtime();
    struct relay_connection *connection = calloc(1, sizeof *connection);
    int inner = connection ? host_net_connect((struct sockaddr *)&relay->inner, false) : -1;
    if (inner < 0) {
        host_net_set_abortive(outer, true);
        host_net_close(outer);
        free(connection);
        return;
    }
    connection->relays = relays;
    connection->link = &relays->connections;
    connection->next = relays->connections;
    if (connection->next)
        connection->next->link = &connection->next;
    relays->connections = connection;
    connection->outer.is_blocked = true; /* until the inner end has connected */
    end_init(connection, &connection->outer, outer);
    end_init(connection, &connection->inner, inner);
}

static void answer_forward(struct stack_socket *inner, int ready __attribute__((unused)))
{
    struct relay_caller *caller = (struct relay_caller *)inner;
    struct relays *relays = caller->relay->relays;
    int size = host_net_receive(inner->socket, relays->buffer, sizeof relays->buffer, NULL);
    if (size < 0)
        return;
    relays->last_traffic_ns = uv_hrtime();
    host_net_send(caller->relay->listener.socket, relays->buffer, (size_t)size,
                  (struct sockaddr *)&caller->address);
}

/* Removes the caller at `link`, and all that follow it. */
static void callers_drop(struct relay_caller **link)
{
    for (struct relay_caller *caller; (caller = *link); free(caller)) {
        *link = caller->next;
        stack_remove_socket(caller->relay->relays->stack, &caller->inner);
    }
}

static struct relay_caller *caller_create(struct relay *relay,
                                          const struct sockaddr_storage *address)
{
    struct relay_caller *caller = malloc(sizeof *caller);
    int inner = caller ? host_net_connect((struct sockaddr *)&relay->inner, true) : -1;
    if (inner < 0) {
        free(caller);
        return NULL;
    }
    *caller = (struct relay_caller){
        {inner, HOST_POLL_IN, .serve = answer_forward}, relay, .address = *address};
    stack_add_socket(relay->relays->stack, &caller->inner);
    return caller;
}

/* Moves it to the front of the list, or puts a new one there. */
static struct relay_caller *caller_get(struct relay *relay, const struct sockaddr_storage *address)
{
    uint64_t now = uv_hrtime();
    struct relay_caller **link = &relay->callers;
    for (unsigned count = 1; *link && memcmp(&(*link)->address, address, sizeof *address) != 0;
         count++) {
        if (count == POLICY_CALLERS_MAX || now - (*link)->last_ns > CALLER_LIFETIME_NS)
            callers_drop(link);
        else
            link = &(*link)->next;
    }
    struct relay_caller *caller = *link ?: caller_create(relay, address);
    if (!caller)
        return NULL;
    *link = caller->next;
    caller->next = relay->callers;
    caller->last_ns = now;
    return relay->callers = caller;
}

static void datagram_forward(struct stack_socket *listener, int ready __attribute__((unused)))
{
    struct relay *relay = (struct relay *)listener;
    struct relays *relays = relay->relays;
    struct sockaddr_storage from = {0};
    int size = host_net_receive(listener->socket, relays->buffer, sizeof relays->buffer, &from);
    const struct relay_caller *caller = size < 0 ? NULL : caller_get(relay, &from);
    if (!caller)
        return;
    relays->last_traffic_ns = caller->last_ns;
    host_net_send(caller->inner.socket, relays->buffer, (size_t)size, NULL);
}

void relay_update(struct relay *relay)
{
    relay->listener.wanted = relay->relays->is_held ? 0 : HOST_POLL_IN;
}

struct relay *relay_create(struct relays *relays, int listener, bool udp, uint16_t inner_port)
{
    struct relay *relay = calloc(1, sizeof *relay);
    if (!relay) {
        host_net_close(listener);
        return NULL;
    }
    relay->listener.socket = listener;
    relay->listener.serve = udp ? datagram_forward : connection_accept;
    relay->relays = relays;
    uv_ip4_addr("127.0.0.1", inner_port, &relay->inner);
    relay_update(relay);
    stack_add_socket(relays->stack, &relay->listener);
    return relay;
}

void relay_destroy(struct relay *relay)
{
    callers_drop(&relay->callers);
    stack_remove_socket(relay->relays->stack, &relay->listener);
    free(relay);
}

int relay_listener(const struct relay *relay)
{
    return relay->listener.socket;
}

bool relays_have_callers(const struct relays *relays)
{
    for (const struct relay_connection *open = relays->connections; open; open = open->next)
        if (!open->inner.has_ended)
            return true;
    return false;
}

void relays_close(struct relays *relays)
{
    for (struct relay_connection *open = relays->connections, *next; open; open = next) {
        next = open->next;
        connection_close(open);
    }
}
