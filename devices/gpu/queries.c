/* Timestamps, the only queries of a compute queue that we offer. Waiting for one that nothing will
 * write would hang the GPU, so we follow which are written. */
#include <string.h>

#include "devices/gpu/sharing.h"

enum { MAX_QUERIES = 1 << 20, QUERY_OVERHEAD = 32 };

bool venus_create_query_pool(struct venus_call *call, struct venus_create_query_pool *args)
{
    VkQueryPoolCreateInfo info = *args->pCreateInfo;
    if (!gpu_need(call,
                  info.queryType == VK_QUERY_TYPE_TIMESTAMP && info.queryCount - 1 < MAX_QUERIES &&
                      call->adapter->family_properties.timestampValidBits,
                  "only timestamps are offered, and a million at most"))
        return false;
    struct gpu_query_pool *pool =
        gpu_object_create(call, VK_OBJECT_TYPE_QUERY_POOL, args->pQueryPool, args->device,
                          sizeof *pool + info.queryCount);
    if (!pool || !gpu_object_charge(call, &pool->object, info.queryCount * QUERY_OVERHEAD))
        return false;
    VkQueryPool handle;
    pool->count = info.queryCount;
    info.pipelineStatistics = 0;
    args->result = call->vk->CreateQueryPool(call->device->handle, &info, NULL, &handle);
    if (args->result == VK_SUCCESS)
        call->vk->ResetQueryPool(call->device->handle, handle, 0, pool->count);
    pool->object.handle = handle;
    return gpu_object_finish(call, &pool->object, args->result);
}

static bool need_queries(struct venus_call *call, const struct gpu_query_pool *pool, uint32_t first,
                         uint32_t count)
{
    return gpu_need(call, count && gpu_range_fits(first, count, pool->count),
                    "the pool has no such queries");
}

static bool need_room(struct venus_call *call, uint32_t count, uint64_t offset, uint64_t stride,
                      VkQueryResultFlags flags, uint64_t room)
{
    uint64_t word = flags & VK_QUERY_RESULT_64_BIT ? 8 : 4;
    uint64_t size = flags & VK_QUERY_RESULT_WITH_AVAILABILITY_BIT ? 2 * word : word;
    return gpu_need(call,
                    !(flags & VK_QUERY_RESULT_PARTIAL_BIT) && (offset | stride) % word == 0 &&
                        stride <= UINT32_MAX &&
                        gpu_range_fits(offset, (count - 1) * stride + size, room),
                    "the results do not fit their place");
}

static bool are_written(const struct gpu_query_pool *pool, uint32_t first, uint32_t count)
{
    return !memchr(pool->written + first, false, count);
}

bool venus_reset_query_pool(struct venus_call *call, struct venus_reset_query_pool *args)
{
    struct gpu_query_pool *pool = (void *)args->queryPool;
    if (!need_queries(call, pool, args->firstQuery, args->queryCount))
        return false;
    gpu_device_wait(call->device, pool->object.busy, UINT64_MAX);
    memset(pool->written + args->firstQuery, false, args->queryCount);
    call->vk->ResetQueryPool(call->device->handle, pool->object.handle, args->firstQuery,
                             args->queryCount);
    return true;
}

bool venus_get_query_pool_results(struct venus_call *call,
                                  struct venus_get_query_pool_results *args)
{
    const struct gpu_query_pool *pool = (void *)args->queryPool;
    if (!need_queries(call, pool, args->firstQuery, args->queryCount) ||
        !need_room(call, args->queryCount, 0, args->stride, args->flags, args->dataSize))
        return false;
    if (args->flags & VK_QUERY_RESULT_WAIT_BIT &&
        !are_written(pool, args->firstQuery, args->queryCount))
        return venus_call_again(call);
    args->result = call->vk->GetQueryPoolResults(call->device->handle, pool->object.handle,
                                                 args->firstQuery, args->queryCount, args->dataSize,
                                                 args->pData, args->stride, args->flags);
    return true;
}

static bool step_note(struct venus_call *call, struct gpu_query_step step)
{
    return need_queries(call, step.pool, step.first, step.count) &&
           gpu_recording_append(call, &call->recording->queries, &step, sizeof step);
}

bool venus_cmd_reset_query_pool(struct venus_call *call, struct venus_cmd_reset_query_pool *args)
{
    if (!step_note(call, (struct gpu_query_step){GPU_QUERY_RESET, (void *)args->queryPool,
                                                 args->firstQuery, args->queryCount}))
        return false;
    call->vk->CmdResetQueryPool(gpu_native(args->commandBuffer), gpu_native(args->queryPool),
                                args->firstQuery, args->queryCount);
    return true;
}

bool venus_cmd_write_timestamp(struct venus_call *call, struct venus_cmd_write_timestamp *args)
{
    if (!step_note(call, (struct gpu_query_step){GPU_QUERY_WRITE, (void *)args->queryPool,
                                                 args->query, 1}))
        return false;
    call->vk->CmdWriteTimestamp(gpu_native(args->commandBuffer),
                                args->pipelineStage == VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT
                                    ? VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT
                                    : VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                gpu_native(args->queryPool), args->query);
    return true;
}

bool venus_cmd_copy_query_pool_results(struct venus_call *call,
                                       struct venus_cmd_copy_query_pool_results *args)
{
    const struct gpu_buffer *buffer = (void *)args->dstBuffer;
    struct gpu_query_step step = {GPU_QUERY_AWAIT, (void *)args->queryPool, args->firstQuery,
                                  args->queryCount};
    if (!need_queries(call, step.pool, step.first, step.count) ||
        !need_room(call, step.count, args->dstOffset, args->stride, args->flags, buffer->size) ||
        (args->flags & VK_QUERY_RESULT_WAIT_BIT && !step_note(call, step)))
        return false;
    call->vk->CmdCopyQueryPoolResults(gpu_native(args->commandBuffer), step.pool->object.handle,
                                      step.first, step.count, gpu_native(buffer), args->dstOffset,
                                      args->stride, args->flags);
    return gpu_recording_write(call, args->dstBuffer);
}

bool gpu_queries_apply(struct venus_call *call, const struct gpu_command_buffer *buffer)
{
    GPU_EACH (struct gpu_query_step, step, &buffer->queries) {
        if (step->what != GPU_QUERY_AWAIT)
            memset(step->pool->written + step->first, step->what == GPU_QUERY_WRITE, step->count);
        else if (!are_written(step->pool, step->first, step->count))
            return gpu_need(call, false, "it waits for a query that was never written");
    }
    return true;
}

/* A driver cannot be given a query's value, so it gets a new one. Mesa has its own copy. */
bool venus_restore_query(struct venus_call *call, struct venus_restore_query *args)
{
    struct gpu_query_pool *pool = (void *)args->queryPool;
    if (!need_queries(call, pool, args->query, 1))
        return false;
    call->vk->CmdWriteTimestamp(gpu_chore_begin(call->device), VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT,
                                pool->object.handle, args->query);
    pool->written[args->query] = true;
    return gpu_need(call, gpu_chore_finish(call->device), GPU_LOST_MESSAGE);
}
