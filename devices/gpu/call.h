/* Running commands. A handler checks its arguments, in which each input handle is a pointer to a
 * live object of the right type and device, and calls the driver. It returns false to kill the
 * context, or through venus_call_again() to be run again later. */
#pragma once

#include "devices/gpu/objects.h"

#define GPU_LOST_MESSAGE "the host's driver lost the device"
#define GPU_OVERHEAD_MESSAGE "the VM's Vulkan objects would take over 2 GiB of host memory"

struct venus_call {
    struct wire_decoder decoder;
    struct gpu_context *context;
    const struct gpu_adapter *adapter;
    const struct gpu_driver *vk;
    struct gpu_ring *ring; /* where replies go, if anywhere */
    struct wire_bytes reply;
    bool again;
    bool is_replay;      /* of a recording, which may name layouts that are destroyed by now */
    uint64_t working_id; /* in a restore: the next memory's id, if it was saved as `is_working` */

    /* Of the command that is running. */
    const uint8_t *start;
    struct gpu_device *device;
    struct gpu_command_buffer *recording;
};

struct venus_call venus_call_of(struct gpu_context *context, enum wire_place place);
void venus_call_free(struct venus_call *call);

/* One command, or all; `done` is the size of those that are over. */
bool venus_call_step(struct venus_call *call, const uint8_t *bytes, size_t size, size_t *done);
bool venus_call_run(struct venus_call *call, const uint8_t *bytes, size_t size, size_t *done);
/* From a handler: runs Vulkan commands, none of which may have to wait for the guest. */
bool venus_call_nest(struct venus_call *call, struct gpu_ring *ring,
                     const struct wire_bytes *commands);

bool venus_call_again(struct venus_call *call);

static inline bool gpu_need(struct venus_call *call, bool condition, const char *otherwise)
{
    if (!condition)
        error_set(&call->decoder.error, ERR_GPU_STREAM, "%s", otherwise);
    return condition;
}

/* A new object of `size` bytes, with the id that is in `handle`. It is hollow until it is
 * finished, when the running command becomes its recipe. NULL with the error set. */
void *gpu_object_create(struct venus_call *call, VkObjectType type, const void *handle,
                        void *parent, size_t size);

/* With the driver's verdict. The guest seldom waits for that, so a failed object stays, hollow,
 * unless the guest hears of the failure. */
bool gpu_object_finish(struct venus_call *call, struct gpu_object *object, VkResult result);

/* For one of several that a command makes: a command that makes just this one. */
bool gpu_object_set_recipe(struct venus_call *call, struct gpu_object *object, uint32_t command,
                           const void *args);

/* Counts host memory towards the VM's limit, for as long as the object is held or watched. */
bool gpu_object_charge(struct venus_call *call, struct gpu_object *object, uint64_t size);

/* Keeps `needed` in being, even if the guest destroys it, for as long as `object` is. */
bool gpu_object_depend(struct venus_call *call, struct gpu_object *object, void *needed);

/* Fails unless it is alive and has memory behind it. */
bool gpu_need_usable(struct venus_call *call, const void *object);

bool venus_call_destroy(struct venus_call *call, void *object); /* which may be NULL */
bool venus_call_free_children(struct venus_call *call, const void *pool, const void *handles,
                              uint32_t count);

/* Notes that the command buffer being recorded is valid only while the object stays as it is. */
bool gpu_recording_use(struct venus_call *call, struct gpu_object *object);
bool gpu_recording_enter(struct venus_call *call, struct gpu_command_buffer *buffer);
bool gpu_recording_append(struct venus_call *call, struct wire_bytes *list, const void *data,
                          size_t size);

/* Records a command buffer again in the driver, after driver objects that it uses were replaced. */
bool gpu_recording_replay(struct venus_call *call, struct gpu_command_buffer *buffer);

/* Each batch's pNext is the values of its timeline semaphores, if it has any. */
bool gpu_queue_submit(struct venus_call *call, struct venus_queue_submit *args);

/* Checks a submitted command buffer's queries, and notes what it does to them. */
bool gpu_queries_apply(struct venus_call *call, const struct gpu_command_buffer *buffer);

bool gpu_need_subresources(struct venus_call *call, const struct gpu_image *image,
                           VkImageSubresourceRange *range);
