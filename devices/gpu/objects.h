/* A context's Vulkan objects: what we must know of each to check its use and to rebuild it. */
#pragma once

#include "devices/gpu/device.h"

struct gpu_object {
    struct gpu_entry entry;
    VkObjectType type;
    bool dead;    /* the guest has destroyed it */
    bool hollow;  /* its creation failed */
    void *handle; /* the driver's, where it has one */
    struct gpu_context *context;
    struct gpu_device *device;

    /* A hold keeps the driver's object and the id; being alive is one. A watch keeps only this
     * struct, so that a stale descriptor costs no GPU memory. */
    uint32_t holds, watches;
    struct gpu_object *parent; /* held */
    struct gpu_object *children, *next, **link;
    struct wire_bytes needs;    /* held objects */
    struct gpu_object *backing; /* watched: a view's buffer or image, and their memory */

    uint64_t busy;       /* the last submission that uses it */
    uint64_t generation; /* counts changes that spoil the command buffers that use it */
    uint64_t recording;  /* the last one that has noted its use */
    uint64_t cost;
    struct wire_bytes recipe; /* the command that makes it */
};

/* For any handle in a command's arguments. */
static inline struct gpu_object *gpu_object_of(const void *handle)
{
    return (struct gpu_object *)handle;
}

static inline void *gpu_native(const void *handle)
{
    return gpu_object_of(handle)->handle;
}

struct gpu_memory {
    struct gpu_object object;
    struct gpu_allocation *allocation;
    uint32_t address_slot; /* 0 until the guest asks for an address in it */
    bool is_working;       /* shaders write it, or images or views lie in it; so it is not shared */
};

/* How buffers and images start. */
struct gpu_bindable {
    struct gpu_object object;
    VkMemoryRequirements requirements;
    uint64_t offset;
};

struct gpu_buffer {
    struct gpu_bindable bindable;
    uint64_t size;
    VkBufferUsageFlags usage;
};

/* Whatever the guest says, it is in the general layout from when it is bound. */
struct gpu_image {
    struct gpu_bindable bindable;
    VkImageCreateInfo info;
};

struct gpu_view {
    struct gpu_object object;
    bool sampled, storage; /* a buffer view is sampled as a uniform texel buffer */
};

struct gpu_binding {
    uint32_t number, count, first; /* `first` is an index into a set's descriptors */
    VkDescriptorType type;
    uint32_t has_samplers; /* immutable ones */
};

static inline bool gpu_is_dynamic(VkDescriptorType type)
{
    return type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC ||
           type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC;
}

struct gpu_set_layout {
    struct gpu_object object;
    uint32_t binding_count, descriptor_count, dynamic_count;
    struct gpu_binding bindings[]; /* in order, and none empty */
};

struct gpu_descriptor {
    struct gpu_object *resource, *sampler; /* watched */
    uint64_t offset, range;
};

struct gpu_set {
    struct gpu_object object;
    const struct gpu_set_layout *layout;
    struct gpu_descriptor descriptors[];
};

/* Of descriptor sets or command buffers. */
struct gpu_pool {
    struct gpu_object object;
    VkFlags flags;
};

enum { GPU_MAX_SETS = 32 };

struct gpu_pipeline_layout {
    struct gpu_object object;
    uint32_t set_count, push_size;
    const struct gpu_set_layout *sets[GPU_MAX_SETS];
};

struct gpu_shader {
    struct gpu_object object;
    size_t size;
    uint32_t words[];
};

/* A run of descriptors that a pipeline's shader uses. */
struct gpu_access {
    uint32_t set, first, count;
    VkDescriptorType type;
    bool has_samplers, is_written;
};

/* What a shader can do beyond its descriptors. */
enum {
    GPU_USES_ADDRESSES = 1,
    GPU_WRITES_ADDRESSES = 2,
    GPU_WRITES_ANYWHERE = 4, /* it has a store that nothing confines */
};

struct gpu_pipeline {
    struct gpu_object object;
    const struct gpu_pipeline_layout *layout;
    bool takes_base;
    unsigned reach;
    uint32_t access_count;
    struct gpu_access accesses[];
};

struct gpu_fence_object {
    struct gpu_object object;
    bool set; /* submitted, or made signalled */
    uint64_t serial;
};

struct gpu_signal {
    uint64_t serial, value;
};

struct gpu_semaphore {
    struct gpu_object object;
    bool timeline;
    uint64_t value;
    uint64_t promised;         /* what it will be; for a binary one, 0 or 1 */
    struct wire_bytes signals; /* of struct gpu_signal: those that were still to come */
};

struct gpu_query_pool {
    struct gpu_object object;
    uint32_t count;
    bool written[]; /* by what was submitted */
};

struct gpu_use {
    struct gpu_object *object;
    uint64_t generation;
};

struct gpu_query_step {
    enum { GPU_QUERY_RESET, GPU_QUERY_WRITE, GPU_QUERY_AWAIT } what;
    struct gpu_query_pool *pool;
    uint32_t first, count;
};

struct gpu_command_buffer {
    struct gpu_object object;
    /* A kept one is empty to the guest, but the driver still has its last recording. */
    enum { GPU_EMPTY, GPU_RECORDING, GPU_EXECUTABLE, GPU_SPENT, GPU_KEPT } state;
    VkCommandBufferLevel level;
    VkCommandBufferUsageFlags flags;
    struct wire_bytes commands; /* as the guest sent them */
    struct wire_bytes uses;     /* of struct gpu_use */
    struct wire_bytes queries;  /* of struct gpu_query_step */
    struct wire_bytes writes;   /* buffers among those uses that it writes, and that were shared */
    uint64_t recording_cost;
    unsigned reach; /* of all its shaders */
    bool has_secondaries;

    /* While it is being recorded. */
    uint64_t number, deaths;
    const struct gpu_pipeline *pipeline;
    struct {
        const struct gpu_set *set;
        const struct gpu_pipeline_layout *layout;
        uint64_t generation;
    } bound[GPU_MAX_SETS];
};

/* Visits the items in a struct wire_bytes. */
#define GPU_EACH(type, item, list)                                                                 \
    for (__typeof__(type) *(item) = (void *)(list)->bytes;                                         \
         (item) && (uint8_t *)(item) < (list)->bytes + (list)->size; (item)++)

bool gpu_object_is_usable(const struct gpu_object *object);
void gpu_object_release(struct gpu_object *object);
void gpu_object_watch(struct gpu_object **place,
                      struct gpu_object *object); /* either may be NULL */

/* Waits for the GPU to be done with it. Its children go first. */
void gpu_object_destroy(struct gpu_object *object);
void gpu_objects_destroy(struct gpu_context *context);

const struct gpu_binding *gpu_binding_find(const struct gpu_set_layout *layout, uint32_t number);
bool gpu_descriptor_is_usable(const struct gpu_descriptor *descriptor, VkDescriptorType type,
                              bool has_samplers);

/* One write of one descriptor. Its handles are the driver's if `native`, or else our objects. */
struct gpu_write_parts {
    VkDescriptorImageInfo image;
    VkDescriptorBufferInfo buffer;
    VkBufferView view;
};

VkWriteDescriptorSet gpu_descriptor_write(const struct gpu_set *set,
                                          const struct gpu_binding *binding, uint32_t element,
                                          bool native, struct gpu_write_parts *parts);

/* Writes the descriptors of buffers in that memory to the driver again. */
void gpu_set_refresh(struct gpu_set *set, const struct gpu_memory *memory);

bool gpu_command_buffer_is_valid(const struct gpu_command_buffer *buffer);
void gpu_command_buffer_forget(struct gpu_command_buffer *buffer); /* all that was recorded */
uint64_t gpu_semaphore_value(struct gpu_semaphore *semaphore);

/* In a chore: gives an image the general layout, dropping what an optimal one holds. */
void gpu_image_initialize(const struct gpu_image *image, VkCommandBuffer chore);
bool gpu_image_is_within(const VkImageCreateInfo *info, const VkImageFormatProperties *limits);
VkExtent3D gpu_image_extent(const struct gpu_image *image, uint32_t level);
