/* Shared by the files of devices/virtio/gpu/. Their functions need the `serving` lock. */
#pragma once

#include <stdatomic.h>

#include "devices/gpu/renderer.h"
#include "devices/virtio/gpu/protocol.h"
#include "devices/virtio/virtio.h"

/* All of the 64-bit PCI space. Saved states depend on it, so it does not follow the card. */
#define GPU_WINDOW_SIZE (UINT64_C(256) << 30)

enum {
    GPU_QUEUE_SIZE = 1024,
    GPU_MAX_RESOURCES = 65536,
    GPU_MAX_PIECES = 1 << 20,        /* of guest RAM, over all resources */
    GPU_MAX_IMAGE_BYTES = 256 << 20, /* over all images */
    GPU_MAX_SIDE = 16384,
    GPU_MAX_SUBMISSION = 16 << 20,
    GPU_PIXEL_SIZE = 4,
};

enum gpu_resource_kind { GPU_IMAGE, GPU_GUEST_BLOB, GPU_HOST_BLOB };

struct gpu_picture {
    uint32_t format, width, height, stride, offset;
};

struct gpu_resource {
    uint32_t id;
    enum gpu_resource_kind kind;
    struct dma_list backing;

    struct gpu_picture picture; /* an image's */
    uint8_t *pixels;

    uint64_t mapped_at;    /* in the window, or BOARD_UNMAPPED */
    bool is_waiting;       /* to be mapped at its first touch, as its memory is shared */
    uint64_t unmap_number; /* the count of `unmaps` after its latest */
};

struct gpu_scanout {
    uint32_t resource; /* 0 while the screen is off */
    struct gpu_picture picture;
    struct gpu_rectangle area;
};

/* A command that has to wait, and what those that wait behind it have in common with it. */
struct gpu_delayed {
    uint16_t head;
    uint32_t context, resource;
};

/* A command whose reply is written, but not handed back. */
struct gpu_fenced {
    uint16_t head;
    uint32_t written;
    struct gpu_fence fence;
};

struct gpu {
    struct virtio *virtio;
    struct board *board;
    struct board_region *window;
    struct gpu_renderer *renderer;

    uv_mutex_t serving; /* guards all that follows */
    bool paused;
    bool is_resetting; /* nothing is served until the thread has freed what the guest left */
    uint64_t unmaps, settled_unmaps; /* a vCPU may still reach those that are not settled */
    struct virtio_chain chain;
    struct gpu_scanout scanout;

    struct gpu_resource *resources; /* sorted by id */
    uint32_t resource_count, resource_capacity;
    uint64_t pieces, image_bytes;

    uint32_t contexts[GPU_MAX_CONTEXTS];
    struct gpu_delayed delayed[GPU_QUEUE_SIZE]; /* oldest first */
    struct gpu_fenced fenced[GPU_QUEUE_SIZE];
    uint32_t context_count, delayed_count, fenced_count;

    atomic_uint lock_waiters;
    atomic_bool stopping;
    struct host_event *work;
    uv_thread_t thread;
    bool has_thread;
};

/* One command on its way through the device. */
struct gpu_call {
    struct gpu_request request;
    struct gpu_reply reply;
    const struct gpu_handler *handler; /* NULL if the command is unknown or cut short */
    uint32_t context, resource;        /* whose commands it must not overtake, or 0 */
    size_t reply_size;
};

/* device.c */
void gpu_lock(struct gpu *gpu); /* from a thread other than the device's */

/* commands.c. Both work on gpu->chain. */
void gpu_call_read(struct gpu *gpu, struct gpu_call *call);
enum gpu_answer gpu_call_run(struct gpu *gpu, struct gpu_call *call);
void gpu_contexts_clear(struct gpu *gpu);

/* queue.c */
enum gpu_outcome { GPU_QUEUE_EMPTY, GPU_SERVED, GPU_LEFT };
enum gpu_outcome gpu_queue_serve(struct gpu *gpu, bool only_brief);
void gpu_queue_catch_up(struct gpu *gpu);

/* resources.c. A resource moves when another comes or goes. */
struct gpu_resource *gpu_resource_find(struct gpu *gpu, uint32_t id);
enum gpu_answer gpu_resource_add(struct gpu *gpu, uint32_t id, enum gpu_resource_kind kind,
                                 struct gpu_resource **added);
void gpu_resource_remove(struct gpu *gpu, struct gpu_resource *resource);
void gpu_resources_clear(struct gpu *gpu);
enum gpu_answer gpu_backing_add(struct gpu *gpu, struct gpu_resource *resource,
                                struct gpu_piece piece);
void gpu_backing_clear(struct gpu *gpu, struct gpu_resource *resource);
enum gpu_answer gpu_resource_map(struct gpu *gpu, struct gpu_resource *resource, uint64_t offset,
                                 uint32_t *cache);
void gpu_resource_unmap(struct gpu *gpu, struct gpu_resource *resource);

/* window.c. These take the lock themselves. */
extern const struct board_region_ops gpu_window_ops;

/* display.c */
enum gpu_answer gpu_image_create(struct gpu *gpu, uint32_t id, struct gpu_picture picture,
                                 struct gpu_resource **created);
enum gpu_answer gpu_image_update(struct gpu_resource *image, struct gpu_rectangle area,
                                 uint64_t offset);
enum gpu_answer gpu_scanout_set(struct gpu *gpu, struct gpu_scanout scanout);
uint8_t *gpu_scanout_capture(struct gpu *gpu, size_t *size, struct error *error);

/* state.c */
void gpu_state(struct gpu *gpu, struct state *state);
