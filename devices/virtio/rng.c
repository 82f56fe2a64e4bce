#include "devices/virtio/rng.h"

#include <stdlib.h>

#include "devices/virtio/virtio.h"

enum { QUEUE_SIZE = 16, BYTES_PER_REQUEST_MAX = 4096 };

struct rng {
    struct virtio *virtio;
    struct virtio_chain chain;
};

static void notify(void *device, unsigned index)
{
    struct rng *rng = device;
    struct virtio_queue *queue = virtio_queue(rng->virtio, index);
    virtio_queue_lock(queue);
    while (virtio_queue_pop(queue, &rng->chain)) {
        const struct dma_list *target = &rng->chain.writable;
        uint8_t bytes[BYTES_PER_REQUEST_MAX];
        size_t size = target->size < sizeof bytes ? target->size : sizeof bytes;
        if (uv_random(NULL, NULL, bytes, size, 0, NULL) != 0)
            size = 0;
        dma_list_write(target, virtio_board(rng->virtio), 0, bytes, size);
        virtio_queue_push(queue, rng->chain.head, (uint32_t)size);
    }
    virtio_queue_unlock(queue);
}

static void destroy(void *device)
{
    struct rng *rng = device;
    virtio_chain_free(&rng->chain);
    free(rng);
}

struct device *virtio_rng_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct error *error)
{
    static const struct virtio_type type = {.name = "virtio-rng",
                                            .id = 4,
                                            .pci_class = 0x00ff00,
                                            .queue_count = 1,
                                            .queue_size = QUEUE_SIZE,
                                            .notify = notify,
                                            .destroy = destroy};
    struct rng *rng = calloc(1, sizeof *rng);
    if (!rng) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for virtio-rng");
        return NULL;
    }
    rng->virtio = virtio_create(board, bus, slot, &type, rng, error);
    if (!rng->virtio) {
        free(rng);
        return NULL;
    }
    return virtio_device(rng->virtio);
}
