/* Memory that forks of one saved state use together, until one of them writes to it.
 *
 * No write reaches such memory. The host does not map it, only buffers lie in it, and a submission
 * that could write to it first moves the VM to a copy of its own. */
#pragma once

#include "devices/gpu/call.h"

/* As gpu_allocation_create(), from the VM's budget. It shares the memory if that is wanted. */
VkResult gpu_memory_allocate(struct venus_call *call, struct gpu_memory *memory,
                             const VkMemoryAllocateInfo *info);

/* Makes memory private for good. Call it before the memory gets an image or a view, as writes
 * through those are not tracked. */
bool gpu_memory_make_working(struct venus_call *call, struct gpu_memory *memory);

/* Notes that the command being recorded writes to a buffer that it uses. */
bool gpu_recording_write(struct venus_call *call, void *buffer);
bool gpu_recording_shader_write(struct venus_call *call, struct gpu_object *resource);

/* Gives the VM its own copy of all shared memory that a command buffer may write. Call it before
 * the submission. */
bool gpu_unshare_written(struct venus_call *call, const struct gpu_command_buffer *buffer);
