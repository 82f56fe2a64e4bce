#include "devices/virtio/vsock_stream.h"

#include <stdlib.h>
#include <string.h>

static void stream_free(uv_handle_t *pipe)
{
    free(pipe->data);
}

void vsock_stream_destroy(struct vsock_stream *stream)
{
    stream->wake = NULL;
    if (stream->has_pipe)
        uv_close((uv_handle_t *)&stream->pipe, stream_free);
    else
        free(stream);
}

struct vsock_stream *vsock_stream_create(uv_async_t *wake, uv_file connection, const void *preface,
                                         size_t size)
{
    struct vsock_stream *stream = size <= VSOCK_BUFFER_SIZE ? calloc(1, sizeof *stream) : NULL;
    if (stream) {
        stream->wake = wake;
        memcpy(stream->input, preface, size);
        stream->input_end = (uint32_t)size;
        stream->host_done = connection < 0;
        stream->has_pipe = connection >= 0 && !uv_pipe_init(wake->loop, &stream->pipe, false);
        stream->pipe.data = stream;
        if (connection < 0 || (stream->has_pipe && !uv_pipe_open(&stream->pipe, connection)))
            return stream;
        vsock_stream_destroy(stream);
    }
    uv_fs_t request;
    if (connection >= 0)
        uv_fs_close(NULL, &request, connection, NULL);
    return NULL;
}

static uint32_t run_length(uint32_t position, uint32_t size)
{
    uint32_t to_end = VSOCK_BUFFER_SIZE - position % VSOCK_BUFFER_SIZE;
    return size < to_end ? size : to_end;
}

bool vsock_stream_put(struct vsock_stream *stream, const struct dma_list *bytes, uint64_t offset,
                      uint32_t size)
{
    if (size > VSOCK_BUFFER_SIZE - (stream->received - stream->passed_on) ||
        offset + size > bytes->size)
        return false;
    uint32_t first = run_length(stream->received, size);
    dma_list_read(bytes, offset, stream->output + stream->received % VSOCK_BUFFER_SIZE, first);
    dma_list_read(bytes, offset + first, stream->output, size - first);
    stream->received += size;
    return true;
}

static void on_allocate(uv_handle_t *pipe, size_t suggested __attribute__((unused)),
                        uv_buf_t *buffer)
{
    struct vsock_stream *stream = pipe->data;
    *buffer = uv_buf_init((char *)stream->input + stream->input_end,
                          VSOCK_BUFFER_SIZE - stream->input_end);
}

static void on_read(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer __attribute__((unused)))
{
    struct vsock_stream *stream = pipe->data;
    if (size < 0)
        stream->host_done = true;
    else
        stream->input_end += (uint32_t)size;
    if (stream->host_done || stream->input_end == VSOCK_BUFFER_SIZE) {
        uv_read_stop(pipe);
        stream->reading = false;
    }
    uv_async_send(stream->wake);
}

static void on_written(uv_write_t *write, int status)
{
    struct vsock_stream *stream = write->handle->data;
    stream->broken = status < 0;
    stream->passed_on += stream->writing;
    stream->writing = 0;
    if (stream->wake)
        uv_async_send(stream->wake);
}

void vsock_stream_pump(struct vsock_stream *stream)
{
    uv_stream_t *pipe = (uv_stream_t *)&stream->pipe;
    if (!stream->has_pipe) {
        stream->passed_on = stream->received;
        return;
    }
    if (stream->input_start == stream->input_end)
        stream->input_start = stream->input_end = 0;
    if (!stream->reading && !stream->host_done && stream->input_end < VSOCK_BUFFER_SIZE) {
        stream->reading = true;
        if (uv_read_start(pipe, on_allocate, on_read))
            on_read(pipe, UV_EOF, NULL);
    }
    if (stream->writing || stream->broken)
        return;
    stream->writing = run_length(stream->passed_on, stream->received - stream->passed_on);
    uv_buf_t run = uv_buf_init((char *)stream->output + stream->passed_on % VSOCK_BUFFER_SIZE,
                               stream->writing);
    if (stream->writing && uv_write(&stream->write, pipe, &run, 1, on_written)) {
        stream->broken = true;
        uv_async_send(stream->wake);
    } else if (!stream->writing && stream->guest_done && !stream->shut_down) {
        stream->shut_down = true;
        uv_shutdown(&stream->shutdown, pipe, NULL);
    }
}
