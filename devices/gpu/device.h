/* A device of the host's, with its one queue.
 *
 * Submissions are numbered, and each signals one timeline semaphore with its number. A guest's
 * fences and semaphores are only such numbers, and work that waits for the guest is held back. The
 * GPU therefore always finishes by itself, which is what lets us save it and take it apart. */
#pragma once

#include "devices/gpu/context.h"
#include "devices/gpu/memory_types.h"

/* See address_table.h. Each pointer is NULL until it is needed. */
struct gpu_addresses {
    struct gpu_memory **owners; /* by slot */
    uint32_t last_slot;
    struct gpu_allocation *table;
    uint64_t busy; /* the last submission that reads the table */
};

struct gpu_device {
    atomic_uint references;
    struct gpu_renderer *renderer;
    const struct gpu_driver *vk;
    VkDevice handle;
    VkQueue queue;
    VkSemaphore timeline;
    struct gpu_memory_types types;
    VkCommandPool chore_pool;
    VkCommandBuffer chore;

    /* Under the context's `work` lock. */
    uint64_t submitted, completed, last_chore;
    uint64_t mark;   /* what the virtqueue's fences wait for */
    uint64_t deaths; /* counts destroyed objects */
    bool lost;
    struct wire_bytes held; /* vkQueueSubmit commands, from one that waits for the guest */
    struct gpu_object *guest_queue;
    struct gpu_addresses addresses;
};

VkResult gpu_device_create(struct gpu_renderer *renderer, struct gpu_device **created);
void gpu_device_release(struct gpu_device *device);

/* Whether that submission is over, which on a lost device all are. */
bool gpu_device_wait(struct gpu_device *device, uint64_t serial, uint64_t timeout_ns);

/* `ordered` work starts only when all earlier work is over. A failure loses the device. */
void gpu_device_submit(struct gpu_device *device, const VkCommandBuffer *buffers, uint32_t count,
                       bool ordered);

/* Work of our own, after all before it and before all after it. */
VkCommandBuffer gpu_chore_begin(struct gpu_device *device);
void gpu_chore_submit(struct gpu_device *device);
bool gpu_chore_finish(struct gpu_device *device); /* also waits; false if the device is lost */

/* Zeroed, in whole pages, and mapped if the type allows. */
VkResult gpu_allocation_create(struct gpu_device *device, struct gpu_budget *budget, uint32_t type,
                               uint64_t size, struct gpu_allocation **created);

/* Imports the memory behind `borrowed`, or, if that is -1, allocates memory that other processes
 * can import. The host does not map it. */
VkResult gpu_allocation_create_shared(struct gpu_device *device, struct gpu_budget *budget,
                                      uint32_t type, uint64_t size, uv_file borrowed,
                                      struct gpu_allocation **created);

/* Of a type that the host can map: one with the `preferred` flags, if such a type has room. */
VkResult gpu_allocation_create_mapped(struct gpu_device *device, struct gpu_budget *budget,
                                      VkMemoryPropertyFlags preferred, uint64_t size,
                                      struct gpu_allocation **created);

/* Whether the budget and the type's heap have the room. */
bool gpu_allocation_fits(const struct gpu_device *device, const struct gpu_budget *budget,
                         uint32_t type, uint64_t size);
