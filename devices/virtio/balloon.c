#include "devices/virtio/balloon.h"

#include <stdlib.h>

#include "devices/virtio/virtio.h"

/* Drivers number only the queues whose features they took. */
enum { INFLATE_QUEUE, DEFLATE_QUEUE, REPORT_QUEUE, QUEUE_COUNT };

/* Without the page poison feature, a guest may not count on what a reported page holds. */
enum { FEATURE_REPORTING = 5, QUEUE_SIZE = 64, CONFIG_SIZE = 16 };

struct balloon {
    struct virtio *virtio;
    struct virtio_chain chains[QUEUE_COUNT];
};

static void notify(void *device, unsigned index)
{
    struct balloon *balloon = device;
    struct virtio_chain *chain = &balloon->chains[index];
    struct virtio_queue *queue = virtio_queue(balloon->virtio, index);
    virtio_queue_lock(queue);
    while (virtio_queue_pop(queue, chain)) {
        const struct dma_list *pages = &chain->writable;
        for (unsigned i = 0; index == REPORT_QUEUE && i < pages->count; i++)
            board_ram_discard(virtio_board(balloon->virtio), pages->addresses[i],
                              pages->buffers[i].len);
        virtio_queue_push(queue, chain->head, 0);
    }
    virtio_queue_unlock(queue);
}

static void destroy(void *device)
{
    struct balloon *balloon = device;
    for (unsigned i = 0; i < QUEUE_COUNT; i++)
        virtio_chain_free(&balloon->chains[i]);
    free(balloon);
}

struct device *virtio_balloon_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                     struct error *error)
{
    static const struct virtio_type type = {.name = "virtio-balloon",
                                            .id = 5,
                                            .pci_class = 0x00ff00,
                                            .features = 1 << FEATURE_REPORTING,
                                            .queue_count = QUEUE_COUNT,
                                            .queue_size = QUEUE_SIZE,
                                            .config_size = CONFIG_SIZE,
                                            .is_notified_by_vcpu = true,
                                            .notify = notify,
                                            .destroy = destroy};
    struct balloon *balloon = calloc(1, sizeof *balloon);
    if (!balloon) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for virtio-balloon");
        return NULL;
    }
    balloon->virtio = virtio_create(board, bus, slot, &type, balloon, error);
    if (!balloon->virtio) {
        free(balloon);
        return NULL;
    }
    return virtio_device(balloon->virtio);
}
