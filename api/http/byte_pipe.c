#include "api/http/byte_pipe.h"

#include <stdlib.h>
#include <string.h>

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

struct byte_pipe *byte_pipe_create(void)
{
    struct byte_pipe *queue = calloc(1, sizeof *queue);
    if (queue) {
        uv_mutex_init(&queue->lock);
        uv_cond_init(&queue->changed);
    }
    return queue;
}

void byte_pipe_destroy(struct byte_pipe *queue)
{
    if (queue) {
        uv_mutex_destroy(&queue->lock);
        uv_cond_destroy(&queue->changed);
    }
    free(queue);
}

bool byte_pipe_write(struct byte_pipe *queue, const void *data, size_t size)
{
    uv_mutex_lock(&queue->lock);
    for (size_t done = 0; done < size && !queue->is_closed;) {
        size_t end = (queue->start + queue->used) % BYTE_PIPE_SIZE;
        size_t count =
            smaller(size - done, smaller(BYTE_PIPE_SIZE - queue->used, BYTE_PIPE_SIZE - end));
        memcpy(queue->bytes + end, (const char *)data + done, count);
        queue->used += count;
        done += count;
        if (count)
            uv_cond_broadcast(&queue->changed);
        else
            uv_cond_wait(&queue->changed, &queue->lock);
    }
    bool is_open = !queue->is_closed;
    uv_mutex_unlock(&queue->lock);
    return is_open;
}

bool byte_pipe_await_room(struct byte_pipe *queue, size_t size, unsigned timeout_ms)
{
    uv_mutex_lock(&queue->lock);
    if (size > BYTE_PIPE_SIZE - queue->used && !queue->is_closed)
        (void)uv_cond_timedwait(&queue->changed, &queue->lock, timeout_ms * UINT64_C(1000000));
    bool is_ready = size <= BYTE_PIPE_SIZE - queue->used || queue->is_closed;
    uv_mutex_unlock(&queue->lock);
    return is_ready;
}

int64_t byte_pipe_read(struct byte_pipe *queue, void *data, size_t size, unsigned timeout_ms)
{
    uv_mutex_lock(&queue->lock);
    if (!queue->used && !queue->is_closed)
        (void)uv_cond_timedwait(&queue->changed, &queue->lock, timeout_ms * UINT64_C(1000000));
    size_t count = smaller(size, smaller(queue->used, BYTE_PIPE_SIZE - queue->start));
    memcpy(data, queue->bytes + queue->start, count);
    queue->start = (queue->start + count) % BYTE_PIPE_SIZE;
    queue->used -= count;
    int64_t result = count ? (int64_t)count : queue->is_closed ? BYTE_PIPE_END : BYTE_PIPE_TIMEOUT;
    uv_cond_broadcast(&queue->changed);
    uv_mutex_unlock(&queue->lock);
    return result;
}

void byte_pipe_close(struct byte_pipe *queue)
{
    uv_mutex_lock(&queue->lock);
    queue->is_closed = true;
    uv_cond_broadcast(&queue->changed);
    uv_mutex_unlock(&queue->lock);
}

bool byte_pipe_is_closed(struct byte_pipe *queue)
{
    uv_mutex_lock(&queue->lock);
    bool is_closed = queue->is_closed;
    uv_mutex_unlock(&queue->lock);
    return is_closed;
}
