/* The life cycle that all virtio devices share: status, features, pausing and saved state. */
#include <stdlib.h>

#include "devices/virtio/core.h"

struct device *virtio_device(struct virtio *virtio)
{
    return &virtio->device;
}

void *virtio_owner(struct device *device)
{
    return ((struct virtio *)device)->owner;
}

struct board *virtio_board(const struct virtio *virtio)
{
    return virtio->board;
}

struct virtio_queue *virtio_queue(struct virtio *virtio, unsigned index)
{
    return &virtio->queues[index];
}

uint64_t virtio_offered_features(const struct virtio *virtio)
{
    return virtio->type.features | UINT64_C(1) << VIRTIO_F_VERSION_1 |
           UINT64_C(1) << VIRTIO_F_INDIRECT_DESC | UINT64_C(1) << VIRTIO_F_EVENT_IDX;
}

bool virtio_has_feature(const struct virtio *virtio, unsigned bit)
{
    return virtio->driver_features >> bit & 1;
}

void virtio_fail(struct virtio *virtio)
{
    uint8_t before = atomic_fetch_or(&virtio->status, VIRTIO_STATUS_NEEDS_RESET);
    if (!(before & VIRTIO_STATUS_NEEDS_RESET) && before & VIRTIO_STATUS_DRIVER_OK)
        virtio_pci_interrupt_config(virtio);
}

void virtio_notify_all(struct virtio *virtio)
{
    for (unsigned i = 0; i < virtio->type.queue_count; i++)
        virtio->type.notify(virtio->owner, i);
}

static void for_each_queue(struct virtio *virtio, void (*action)(struct virtio_queue *))
{
    for (unsigned i = 0; i < virtio->type.queue_count; i++) {
        uv_mutex_lock(&virtio->queues[i].lock);
        action(&virtio->queues[i]);
        uv_mutex_unlock(&virtio->queues[i].lock);
    }
}

static bool features_are_acceptable(const struct virtio *virtio)
{
    return virtio_has_feature(virtio, VIRTIO_F_VERSION_1) &&
           !(virtio->driver_features & ~virtio_offered_features(virtio));
}

static void reset(struct virtio *virtio)
{
    for_each_queue(virtio, virtio_queue_reset);
    if (virtio->type.reset)
        virtio->type.reset(virtio->owner);
    virtio->driver_features = 0;
    virtio->status = 0;
    virtio_pci_reset(virtio);
}

bool virtio_set_status(struct virtio *virtio, uint8_t status)
{
    if (status == 0) {
        reset(virtio);
        return false;
    }
    status &= ~VIRTIO_STATUS_NEEDS_RESET;
    if (!features_are_acceptable(virtio))
        status &= ~VIRTIO_STATUS_FEATURES_OK;
    if (!((status | virtio->status) & VIRTIO_STATUS_FEATURES_OK))
        status &= ~VIRTIO_STATUS_DRIVER_OK;
    bool starting = status & ~virtio->status & VIRTIO_STATUS_DRIVER_OK;
    if (starting && virtio->type.start)
        virtio->type.start(virtio->owner);
    virtio->status |= status; /* only a reset clears bits */
    return starting;
}

static void pause_queue(struct virtio_queue *queue)
{
    queue->paused = true;
}

static void pause_device(struct device *device)
{
    struct virtio *virtio = (struct virtio *)device;
    for_each_queue(virtio, pause_queue);
    if (virtio->type.pause)
        virtio->type.pause(virtio->owner);
}

static void resume_device(struct device *device)
{
    struct virtio *virtio = (struct virtio *)device;
    for_each_queue(virtio, virtio_queue_resume);
    if (virtio->type.resume)
        virtio->type.resume(virtio->owner);
    virtio_notify_all(virtio);
}

static void device_state(struct device *device, struct state *state)
{
    struct virtio *virtio = (struct virtio *)device;
    uint8_t status = virtio->status;
    uint64_t features = virtio->driver_features;
    state_u8(state, 1, &status);
    state_u8(state, 2, &(uint8_t){0}); /* the configuration's generation, which never moves */
    state_u64(state, 3, &features);
    virtio->status = status;
    virtio->driver_features = features;
    state_check(state,
                status & VIRTIO_STATUS_FEATURES_OK ? features_are_acceptable(virtio)
                                                   : !(status & VIRTIO_STATUS_DRIVER_OK),
                "virtio features");
    if (state_enter(state, 4, 0)) {
        virtio_pci_state(virtio, state);
        state_leave(state);
    }
    for (unsigned i = 0; i < virtio->type.queue_count; i++) {
        if (state_enter(state, 5, i)) {
            virtio_queue_state(&virtio->queues[i], state);
            state_leave(state);
        }
    }
    if (virtio->type.state && state_enter(state, 6, 0)) {
        virtio->type.state(virtio->owner, state);
        state_leave(state);
    }
    if (state_loading(state) && state_ok(state) && status & VIRTIO_STATUS_DRIVER_OK &&
        virtio->type.start)
        virtio->type.start(virtio->owner);
}

static void release(struct virtio *virtio)
{
    for (unsigned i = 0; i < virtio->type.queue_count; i++)
        uv_mutex_destroy(&virtio->queues[i].lock);
    uv_mutex_destroy(&virtio->lock);
    uv_mutex_destroy(&virtio->pci.interrupt_lock);
    free(virtio);
}

static void destroy_device(struct device *device)
{
    struct virtio *virtio = (struct virtio *)device;
    for_each_queue(virtio, pause_queue);
    virtio->type.destroy(virtio->owner);
    release(virtio);
}

struct virtio *virtio_create(struct board *board, struct pci_bus *bus, unsigned slot,
                             const struct virtio_type *type, void *device, struct error *error)
{
    if (type->queue_count > VIRTIO_QUEUES_MAX || type->queue_size > VIRTIO_QUEUE_SIZE_MAX ||
        type->config_size > VIRTIO_CONFIG_SIZE_MAX) {
        error_set(error, ERR_INVALID_MACHINE, "%s is larger than a virtio device can be",
                  type->name);
        return NULL;
    }
    struct virtio *virtio =
        calloc(1, sizeof *virtio + type->queue_count * sizeof virtio->queues[0]);
    if (!virtio) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for %s", type->name);
        return NULL;
    }
    virtio->device_ops = (struct device_ops){.name = type->name,
                                             .pause = pause_device,
                                             .resume = resume_device,
                                             .state = device_state,
                                             .destroy = destroy_device};
    virtio->device.ops = &virtio->device_ops;
    virtio->type = *type;
    virtio->owner = device;
    virtio->board = board;
    uv_mutex_init(&virtio->lock);
    uv_mutex_init(&virtio->pci.interrupt_lock);
    for (unsigned i = 0; i < type->queue_count; i++) {
        virtio->queues[i].virtio = virtio;
        uv_mutex_init(&virtio->queues[i].lock);
        virtio_queue_reset(&virtio->queues[i]);
    }
    if (!virtio_pci_attach(virtio, bus, slot, error)) {
        release(virtio);
        return NULL;
    }
    return virtio;
}
