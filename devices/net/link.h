/* A stream socket to the worker of another VM, which carries IP frames one after the other. */
#pragma once

#include "devices/net/frame_queue.h"
#include "devices/net/member.h"
#include "devices/net/stack.h"

struct link;

/* All of a switch's links have one. */
struct link_owner {
    struct stack *stack;
    void (*received)(void *context, struct link *link, uint8_t *frame, struct packet *packet);
    void (*ended)(void *context, struct link *link); /* the owner is to destroy it */
    void *context;
    size_t queued;  /* by all links */
    bool is_paused; /* none reads; see link_update() */
};

struct link {
    struct stack_socket socket; /* first, for its callback */
    struct link_owner *owner;
    struct member_address peer;
    struct frame_queue output;
    size_t first_sent; /* of the first frame in `output` */
    bool is_broken;
    size_t input_size;
    uint8_t input[4 * FRAME_SIZE_MAX];
};

/* Takes over the socket, even if it fails. */
struct link *link_create(struct link_owner *owner, int socket, const struct member_address *peer);
void link_destroy(struct link *link);

/* The frame is lost if too many are waiting, as on any network. */
void link_send(struct link *link, const uint8_t *frame, const struct packet *packet);

/* After the owner's `is_paused` has changed. */
void link_update(struct link *link);
