/* Frames that wait for room, in order. A zeroed queue is empty. */
#pragma once

#include "devices/net/packet.h"

struct queued_frame {
    struct queued_frame *next;
    struct packet packet;
    uint8_t bytes[];
};

struct frame_queue {
    struct queued_frame *first, *last;
    size_t size; /* of all its memory */
};

/* Adds a copy. False if there is no memory for it. */
bool frame_queue_add(struct frame_queue *queue, const uint8_t *frame, const struct packet *packet);
void frame_queue_drop_first(struct frame_queue *queue);
void frame_queue_clear(struct frame_queue *queue);
