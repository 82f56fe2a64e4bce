/* libslirp, with the thread that watches its sockets.
 *
 * The guest's frames are processed on the thread that brings them. libslirp's window is 64 KiB, so
 * a flow's speed is set by its round trip, and waking another thread would be most of that. */
#pragma once

#include <slirp/libslirp.h>

#include "common/error.h"
#include "devices/net/packet.h"
#include "host/poller.h"

/* All come with the stack locked. */
struct stack_owner {
    void (*output)(void *context, const uint8_t *frame, size_t size);
    bool (*batch_end)(void *context); /* returns whether another batch must follow soon */
    void (*woken)(void *context);     /* on the stack's thread, after stack_wake() */

    /* For libslirp's sockets, except listening ones. `socket_closing` precedes the close. */
    void (*socket_opened)(void *context, int socket);
    void (*socket_closing)(void *context, int socket);
    /* A socket has an error or a hang-up. The owner may change the events that libslirp sees. */
    void (*socket_troubled)(void *context, struct host_poll *socket);
    void *context;
};

/* A socket of the owner's, for the same thread to watch. `wanted` may change in any batch. */
struct stack_socket {
    int socket;
    int wanted; /* of HOST_POLL_IN and HOST_POLL_OUT */
    void (*serve)(struct stack_socket *socket, int ready);

    struct stack_socket *next, **link;
    int index; /* in the latest watch list, or -1 */
};

struct stack;

struct stack *stack_create(const struct stack_owner *owner, struct error *error);
void stack_destroy(struct stack *stack);

/* A batch of calls to libslirp, on any thread. */
Slirp *stack_lock(struct stack *stack);
void stack_unlock(struct stack *stack);

/* As stack_lock, but a socket that the batch closes is gone at once, and its port free. */
Slirp *stack_lock_unwatched(struct stack *stack);

/* In a batch. Removing closes the socket. */
void stack_add_socket(struct stack *stack, struct stack_socket *socket);
void stack_remove_socket(struct stack *stack, struct stack_socket *socket);

/* Has the stack's own thread run a batch soon. Needs no lock. */
void stack_wake(struct stack *stack);

/* A descriptor that does the same when it is signalled; negative where the host has none. */
int stack_bell(const struct stack *stack);
