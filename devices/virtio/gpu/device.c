/* The device's life, and the thread that serves it. */
#include <stdlib.h>
#include <string.h>

#include "devices/virtio/gpu.h"
#include "devices/virtio/gpu/private.h"
#include "host/event.h"

enum { COMMANDS_AT_ONCE = 16 };

void gpu_lock(struct gpu *gpu)
{
    gpu->lock_waiters++;
    uv_mutex_lock(&gpu->serving);
    gpu->lock_waiters--;
}

/* Nobody watches the screen, so the pointer is not drawn. */
static void cursor_serve(struct gpu *gpu)
{
    struct virtio_queue *queue = virtio_queue(gpu->virtio, GPU_CURSOR_QUEUE);
    virtio_queue_lock(queue);
    while (virtio_queue_pop(queue, &gpu->chain))
        virtio_queue_push(queue, gpu->chain.head, 0);
    virtio_queue_unlock(queue);
}

/* Only once no vCPU can reach the blobs. */
static void reset_finish(struct gpu *gpu)
{
    if (!gpu->is_resetting)
        return;
    gpu_resources_clear(gpu);
    gpu_contexts_clear(gpu);
    gpu->is_resetting = false;
}

/* It waits for the vCPUs, and one of them may be waiting for the lock. */
static void window_settle(struct gpu *gpu)
{
    while (gpu->settled_unmaps != gpu->unmaps) {
        uint64_t unmaps = gpu->unmaps;
        uv_mutex_unlock(&gpu->serving);
        board_region_settle(gpu->window);
        uv_mutex_lock(&gpu->serving);
        gpu->settled_unmaps = unmaps;
    }
}

/* Returns whether there may be more to do. */
static bool gpu_work(struct gpu *gpu)
{
    window_settle(gpu);
    if (gpu->paused)
        return false;
    reset_finish(gpu);
    gpu_queue_catch_up(gpu);
    cursor_serve(gpu);
    /* A batch shares one wait for the vCPUs. A destroyed context ends it, as the commands that it
     * overtook must not reach the next one of its number. */
    unsigned served = 0;
    for (uint32_t contexts = gpu->context_count; served < COMMANDS_AT_ONCE &&
                                                 contexts == gpu->context_count &&
                                                 gpu_queue_serve(gpu, false) == GPU_SERVED;)
        served++;
    return served || gpu->settled_unmaps != gpu->unmaps;
}

static void gpu_run(void *device)
{
    struct gpu *gpu = device;
    while (host_event_wait(gpu->work, HOST_NEVER) && !gpu->stopping) {
        for (bool more = true; more;) {
            /* Mutexes are not fair, and a busy guest would keep others out for good. */
            while (gpu->lock_waiters)
                host_thread_yield();
            uv_mutex_lock(&gpu->serving);
            more = gpu_work(gpu);
            uv_mutex_unlock(&gpu->serving);
        }
    }
}

static void gpu_wake(void *device)
{
    host_event_signal(((struct gpu *)device)->work);
}

/* A submission mostly wakes a ring that the guest is about to wait for, so the vCPU does it. */
static void gpu_notify(void *device, unsigned queue)
{
    struct gpu *gpu = device;
    enum gpu_outcome outcome = GPU_SERVED;
    if (queue == GPU_CONTROL_QUEUE && uv_mutex_trylock(&gpu->serving) == 0) {
        for (unsigned i = 0; i < COMMANDS_AT_ONCE && outcome == GPU_SERVED; i++)
            outcome = gpu_queue_serve(gpu, true);
        uv_mutex_unlock(&gpu->serving);
    }
    if (outcome != GPU_QUEUE_EMPTY)
        gpu_wake(gpu);
}

static void gpu_config_read(void *device, void *bytes)
{
    (void)device;
    memcpy(bytes, &(struct gpu_config){.scanouts = 1, .capsets = 1}, sizeof(struct gpu_config));
}

static void gpu_reset(void *device)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    gpu->delayed_count = gpu->fenced_count = 0;
    gpu->scanout = (struct gpu_scanout){0};
    for (uint32_t i = gpu->resource_count; i-- > 0;)
        gpu_resource_unmap(gpu, &gpu->resources[i]);
    gpu->is_resetting = true;
    uv_mutex_unlock(&gpu->serving);
    gpu_wake(gpu);
}

/* Chains that wait stay with the device, and are part of its state. */
static void gpu_pause(void *device)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    gpu->paused = true;
    reset_finish(gpu);
    gpu_renderer_pause(gpu->renderer);
    uv_mutex_unlock(&gpu->serving);
}

static void gpu_resume(void *device)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    gpu->paused = false;
    gpu_renderer_resume(gpu->renderer);
    uv_mutex_unlock(&gpu->serving);
    gpu_wake(gpu);
}

static void gpu_fields(void *device, struct state *state)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    gpu_state(gpu, state);
    uv_mutex_unlock(&gpu->serving);
}

static void gpu_destroy(void *device)
{
    struct gpu *gpu = device;
    gpu->stopping = true;
    if (gpu->has_thread) {
        gpu_wake(gpu);
        uv_thread_join(&gpu->thread);
    }
    gpu_resources_clear(gpu);
    if (gpu->renderer)
        gpu_renderer_destroy(gpu->renderer);
    if (gpu->work)
        host_event_destroy(gpu->work);
    virtio_chain_free(&gpu->chain);
    uv_mutex_destroy(&gpu->serving);
    free(gpu);
}

static const struct virtio_type gpu_type = {
    .name = "virtio-gpu",
    .id = 16,
    .pci_class = 0x038000,
    .features = 1 << GPU_F_3D | 1 << GPU_F_RESOURCE_BLOB | 1 << GPU_F_CONTEXT_INIT,
    .queue_count = GPU_QUEUES,
    .queue_size = GPU_QUEUE_SIZE,
    .config_size = sizeof(struct gpu_config),
    .is_notified_by_vcpu = true,
    .notify = gpu_notify,
    .config_read = gpu_config_read,
    .reset = gpu_reset,
    .pause = gpu_pause,
    .resume = gpu_resume,
    .state = gpu_fields,
    .destroy = gpu_destroy,
};

struct device *virtio_gpu_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct gpu_renderer_setup setup, struct error *error)
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of resources for a GPU");
    if (!gpu)
        return NULL;
    uv_mutex_init(&gpu->serving);
    gpu->board = board;
    gpu->paused = true;
    gpu->work = host_event_create();
    gpu->has_thread = gpu->work && !uv_thread_create(&gpu->thread, gpu_run, gpu);
    setup.wake = gpu_wake;
    setup.device = gpu;
    if (!gpu->has_thread || !(gpu->renderer = gpu_renderer_create(&setup, error)) ||
        !(gpu->virtio = virtio_create(board, bus, slot, &gpu_type, gpu, error))) {
        gpu_destroy(gpu);
        return NULL;
    }
    gpu->window =
        virtio_add_window(gpu->virtio, GPU_WINDOW_ID, GPU_WINDOW_SIZE, &gpu_window_ops, gpu);
    return virtio_device(gpu->virtio);
}

const struct gpu_card *virtio_gpu_card(struct device *device)
{
    return gpu_renderer_card(((struct gpu *)virtio_owner(device))->renderer);
}

struct gpu_usage virtio_gpu_usage(struct device *device)
{
    struct gpu *gpu = virtio_owner(device);
    gpu_lock(gpu);
    struct gpu_usage usage = gpu_renderer_usage(gpu->renderer);
    uv_mutex_unlock(&gpu->serving);
    return usage;
}

void virtio_gpu_lend(struct device *device, struct gpu_shares *shares)
{
    gpu_renderer_lend(((struct gpu *)virtio_owner(device))->renderer, shares);
}

uint8_t *virtio_gpu_screenshot(struct device *device, size_t *size, struct error *error)
{
    struct gpu *gpu = virtio_owner(device);
    gpu_lock(gpu);
    uint8_t *png = gpu_scanout_capture(gpu, size, error);
    uv_mutex_unlock(&gpu->serving);
    return png;
}
