/* What a virtio device sees: features, a configuration space and queues, but no transport.
 *
 * Work on a queue is a batch, on any thread:
 *
 *     virtio_queue_lock(queue);
 *     while (virtio_queue_pop(queue, &chain))
 *         virtio_queue_push(queue, chain.head, serve(&chain));
 *     virtio_queue_unlock(queue);      // shows the guest all of it, with at most one interrupt
 *
 * A malformed queue marks the device as needing reset, and yields nothing until it gets one. */
#pragma once

#include "devices/dma.h"

#define VIRTIO_QUEUE_SIZE_MAX 1024
#define VIRTIO_QUEUES_MAX 130

struct pci_bus;
struct virtio;
struct virtio_queue;

/* Reuse one, zeroed at first, and free it at the end. */
struct virtio_chain {
    uint16_t head;
    struct dma_list readable;
    struct dma_list writable;
};

void virtio_chain_free(struct virtio_chain *chain);

/* Callbacks come with no queue locked. All but `notify` and `destroy` may be NULL. */
struct virtio_type {
    const char *name; /* in saved states */
    uint16_t id;      /* the specification's device ID */
    uint32_t pci_class;
    uint64_t features; /* the device's own; the core adds those of the rings */
    unsigned queue_count;
    uint16_t queue_size; /* a power of two */
    unsigned config_size;

    /* The vCPU calls `notify` itself, even where a thread could do so and let the guest go on. That
     * spares a wake-up if `notify` is brief, and keeps that thread free if it is slow. */
    bool is_notified_by_vcpu;

    /* The queue may have new chains. Comes on any thread, and for every queue on each resume. */
    void (*notify)(void *device, unsigned queue);
    /* Fills all `config_size` bytes, which start as zeros. */
    void (*config_read)(void *device, void *config);
    void (*config_write)(void *device, unsigned offset, unsigned size, uint32_t value);
    /* The driver is ready and the features are final. Also follows the load of such a state. */
    void (*start)(void *device);
    /* The queues are already dead. Returns once no popped chain will be touched again. */
    void (*reset)(void *device);

    /* As in struct device_ops. From before `pause` until before `resume`, nothing can be popped;
     * `pause` pushes or postpones every chain that it still holds. */
    void (*pause)(void *device);
    void (*resume)(void *device);
    void (*state)(void *device, struct state *state);
    void (*destroy)(void *device);
};

/* Makes the doorbells of the queues from `first` on signal `file` instead of calling `notify`, so
 * the device must check all those queues when it is signalled. The vCPU calls `notify` for the
 * other queues. Does nothing if `file` is negative. */
void virtio_signal_queues(struct virtio *virtio, unsigned first, uv_file file);

/* Copies `type`. On failure `device` is still the caller's; otherwise `destroy` will free it. */
struct virtio *virtio_create(struct board *board, struct pci_bus *bus, unsigned slot,
                             const struct virtio_type *type, void *device, struct error *error);
struct device *virtio_device(struct virtio *virtio);
void *virtio_owner(struct device *device); /* what virtio_create() was given */
struct board *virtio_board(const struct virtio *virtio);
struct virtio_queue *virtio_queue(struct virtio *virtio, unsigned index);

/* Adds the shared memory region `id`, as a window. `size` is a power of two. */
struct board_region *virtio_add_window(struct virtio *virtio, uint8_t id, uint64_t size,
                                       const struct board_region_ops *ops, void *device);

bool virtio_has_feature(const struct virtio *virtio, unsigned bit);

/* For a chain that breaks the device's own protocol. Queues may be locked. */
void virtio_fail(struct virtio *virtio);

void virtio_queue_lock(struct virtio_queue *queue);
void virtio_queue_unlock(struct virtio_queue *queue);

/* The rest need the lock. */

/* The guest is asked to notify only after a pop has found the queue empty. */
bool virtio_queue_pop(struct virtio_queue *queue, struct virtio_chain *chain);

/* The same, but never asks for a notification: for a device that is sure to look again. */
bool virtio_queue_poll(struct virtio_queue *queue, struct virtio_chain *chain);

/* Reads a chain again that was popped and not yet pushed. */
bool virtio_queue_reread(struct virtio_queue *queue, uint16_t head, struct virtio_chain *chain);

/* Takes back the last `count` pops of this batch, none of which was pushed. */
void virtio_queue_unpop(struct virtio_queue *queue, unsigned count);

/* Hands a chain back, with `written` bytes stored in its writable part. */
void virtio_queue_push(struct virtio_queue *queue, uint16_t head, uint32_t written);

/* Gives up a chain for now. It is saved with the queue, and popped again after the next resume. */
void virtio_queue_postpone(struct virtio_queue *queue, uint16_t head);
