/* What the renderer's parts share.
 *
 * Each ring has a thread that runs its commands under its context's `work` lock, which may be held
 * while the GPU is waited for. The virtqueue's calls take only the renderer's `lock`, which is
 * taken second and never held for long. Each context also has a keeper, a thread that tells the
 * guest that its rings live, notices a lost card, and in the end takes the context apart. */
#pragma once

#include <stdatomic.h>

#include "devices/gpu/adapter.h"
#include "devices/gpu/table.h"
#include "host/event.h"

enum {
    GPU_PAGE = 4096,
    GPU_MAX_BLOBS = 1 << 16,
    GPU_MAX_RINGS = 512,  /* in a VM; Mesa makes one for each thread that compiles */
    GPU_MAX_DEVICES = 16, /* in a context */
    GPU_MAX_FENCES = 1 << 14,
    GPU_MAX_BACKLOG = 1 << 20,
};

/* What the guest may make the host hold beside GPU memory: shared memory, objects, recordings. */
#define GPU_OVERHEAD_LIMIT ((uint64_t)2 << 30)

static inline bool gpu_range_fits(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

struct gpu_budget {
    _Atomic uint64_t used;
    uint64_t limit;
    _Atomic uint64_t in_heap[VK_MAX_MEMORY_HEAPS];
    atomic_uint lingering; /* allocations that the guest has freed, and that a blob still holds */
};

bool gpu_budget_take(struct gpu_budget *budget, uint64_t size);

struct gpu_renderer {
    struct gpu_adapter adapter;
    struct gpu_budget memory, overhead;
    atomic_bool paused;
    atomic_uint rings, closing, complaints;
    _Atomic uint64_t repeated_recordings, shared_memory;
    const struct gpu_shares *borrowed; /* until the state is loaded; NULL without sharing */
    unsigned share_count;

    uv_mutex_t lock;
    uv_cond_t closed;
    void (*wake)(void *device);
    void *device;
    struct gpu_table contexts, blobs;
    struct gpu_context *destroyed; /* their keepers have yet to be joined */
    struct wire_bytes signalled;   /* of struct gpu_fence */
};

/* Memory that a blob can show: a VkDeviceMemory, or plain pages if there is no device. */
struct gpu_allocation {
    struct gpu_entry entry;
    atomic_uint references;
    struct gpu_budget *budget;
    struct gpu_blob view;
    struct gpu_device *device;
    VkDeviceMemory memory;
    VkBuffer whole; /* for filling and copying */
    uint32_t type;  /* which may be a substitute for the one asked for */
    uint32_t heap;
    uint32_t driver_type; /* differs where the driver shares no memory of `type` */
    bool is_imported;     /* the view shows pages of our own */
    bool is_freed;
    uv_file share;    /* while the view is shared */
    bool is_borrowed; /* another VM has filled it */
};

struct gpu_allocation *gpu_allocation_of_pages(struct gpu_budget *budget, uint64_t size);
void gpu_allocation_release(struct gpu_allocation *allocation);

/* Whether the host reads and writes it in place at full speed. */
static inline bool gpu_is_cached(const struct gpu_allocation *allocation)
{
    return allocation->view.bytes && allocation->view.cache == GPU_CACHED;
}

struct gpu_blob_entry {
    struct gpu_entry entry;
    struct gpu_context *owner; /* NULL once that is destroyed */
    struct gpu_allocation *allocation;
    uint64_t size;
};

/* These two need the renderer's lock. The first takes over a reference, even if it fails. */
bool gpu_blob_add(struct gpu_renderer *renderer, struct gpu_context *owner, uint32_t id,
                  struct gpu_allocation *allocation, uint64_t size);
/* The context's shared memory, if it has that range. */
struct gpu_allocation *gpu_blob_shared(struct gpu_context *context, uint32_t id, uint64_t offset,
                                       uint64_t size);

struct gpu_ring {
    struct gpu_ring *next;
    uint64_t id;
    struct gpu_context *context;
    VkRingCreateInfoMESA layout;
    struct gpu_allocation *shared;
    _Atomic uint32_t *shared_head, *tail, *status;
    _Atomic uint32_t head;
    _Atomic uint64_t virtqueue_seqno;
    VkCommandStreamDescriptionMESA reply;
    uint64_t blocked_since; /* of the command that is being tried again, or 0 */

    uv_thread_t thread;
    struct host_event *event;
    atomic_bool stopping, stopped;
};

enum { GPU_RING_IDLE = 1, GPU_RING_FATAL = 2, GPU_RING_ALIVE = 4 };

/* These two need the renderer's lock. */
struct gpu_ring *gpu_ring_create(struct gpu_context *context, uint64_t id,
                                 const VkRingCreateInfoMESA *layout, struct error *error);
void gpu_ring_stop(struct gpu_ring *ring);
void gpu_ring_free(struct gpu_ring *ring); /* waits for its thread */

/* With a stack on which a driver can compile shaders. */
bool gpu_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument);

struct gpu_waiting_fence {
    struct gpu_fence fence;
    uint64_t after; /* so many bytes of the virtqueue's commands */
};

struct gpu_context {
    struct gpu_entry entry;
    struct gpu_renderer *renderer;
    char name[64];
    atomic_bool dead;
    uv_thread_t keeper;
    struct host_event *event;

    /* Under the renderer's lock. */
    struct gpu_ring *rings;
    struct gpu_table mappable; /* allocations, by their memory's id */
    struct wire_bytes backlog; /* the virtqueue's commands, from one that must wait */
    atomic_bool blocked;       /* there is a backlog */
    uint64_t consumed;         /* bytes of the virtqueue's commands */
    struct wire_bytes fences;  /* of struct gpu_waiting_fence */
    size_t fences_marked;      /* the first so many wait only for the devices' marks */
    bool destroyed, closed;
    struct gpu_context *next_destroyed;

    uv_mutex_t work;
    struct gpu_table objects;
    struct gpu_device *devices[GPU_MAX_DEVICES];
    unsigned compiling; /* rings that let go of `work` in the middle of a command */
    uint64_t recordings;
    atomic_bool starved; /* an allocation failed without the guest hearing of it */
};

/* These three need the renderer's lock. */
struct gpu_context *gpu_context_start(struct gpu_renderer *renderer, uint32_t id, const char *name,
                                      size_t name_size);
void gpu_context_kill(struct gpu_context *context, const char *cause);
/* Runs what it can of the backlog, and signals the fences that are due. */
void gpu_context_advance(struct gpu_context *context);

void gpu_context_free(struct gpu_context *context); /* once it is closed */
void gpu_context_log(struct gpu_context *context, const char *what, const char *cause);
