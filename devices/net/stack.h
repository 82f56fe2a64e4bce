/* libslirp, with the thread that watches its sockets.
 *
 * The guest's frames are processed on the thread that brings them. libslirp's window is 64 KiB, so
 * a flow's speed is set by its round trip, and waking another thread would be most of that. */
#pragma once

#include <slirp/libslirp.h>

#include "common/error.h"
#include "devices/net/packet.h"

/* Large, as libslirp's cost is per segment; small enough for its window updates, which wait for
 * two segments' worth of room. */
#define STACK_MTU 16384

/* All come with the stack locked. */
struct stack_owner {
    void (*output)(void *context, const uint8_t *frame, size_t size);
    void (*batch_end)(void *context);
    void (*woken)(void *context); /* on the stack's thread, after stack_wake() */
    void *context;
};

struct stack;

struct stack *stack_create(const struct stack_owner *owner, struct error *error);
void stack_destroy(struct stack *stack);

/* A batch of calls to libslirp, on any thread. */
Slirp *stack_lock(struct stack *stack);
void stack_unlock(struct stack *stack);

/* As stack_lock, but a socket that the batch closes is gone at once, and its port free. */
Slirp *stack_lock_unwatched(struct stack *stack);

/* Has the stack's own thread run a batch soon. Needs no lock. */
void stack_wake(struct stack *stack);

/* A descriptor that does the same when it is signalled; negative where the host has none. */
int stack_bell(const struct stack *stack);
