#include "vmm/worker/streams.h"

#include <stdlib.h>
#include <string.h>

#include "host/descriptor.h"

enum { MAX_BEHIND = 4 << 20 };

struct worker_stream {
    uv_pipe_t pipe;
    uv_shutdown_t shutdown;
    struct worker_streams *streams;
    struct worker_stream *next;
    bool finishing, is_write_closed;
    size_t start, end; /* the input that waits for room */
    uint8_t input[4096];
};

struct pending {
    uv_write_t request;
    char bytes[];
};

static void on_closed(uv_handle_t *pipe)
{
    struct worker_stream *stream = pipe->data, **link = &stream->streams->first;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    free(stream);
}

static bool stream_is_open(struct worker_stream *stream)
{
    return !uv_is_closing((uv_handle_t *)&stream->pipe);
}

static void stream_close(struct worker_stream *stream)
{
    if (stream_is_open(stream))
        uv_close((uv_handle_t *)&stream->pipe, on_closed);
}

static void on_allocate(uv_handle_t *pipe, size_t wanted, uv_buf_t *buffer)
{
    (void)wanted;
    struct worker_stream *stream = pipe->data;
    *buffer = uv_buf_init((char *)stream->input, sizeof stream->input);
}

/* Returns whether the receiver took all of the pending input. */
static bool input_offer(struct worker_stream *stream)
{
    const struct worker_streams *streams = stream->streams;
    size_t size = stream->end - stream->start;
    stream->start += streams->input
                         ? streams->input(streams->context, stream->input + stream->start, size)
                         : size;
    return stream->start == stream->end;
}

static void on_read(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    struct worker_stream *stream = pipe->data;
    if (size < 0) {
        stream_close(stream);
        return;
    }
    stream->start = 0;
    stream->end = size;
    if (!input_offer(stream))
        uv_read_stop(pipe);
}

void worker_streams_add(struct worker_streams *streams, uv_file connection)
{
    struct worker_stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        descriptor_close(connection);
        return;
    }
    uv_pipe_init(streams->loop, &stream->pipe, false);
    stream->pipe.data = stream;
    stream->streams = streams;
    stream->next = streams->first;
    streams->first = stream;
    if (uv_pipe_open(&stream->pipe, connection) != 0)
        descriptor_close(connection);
    if (uv_read_start((uv_stream_t *)&stream->pipe, on_allocate, on_read) != 0)
        stream_close(stream);
}

void worker_streams_retry(struct worker_streams *streams)
{
    for (struct worker_stream *stream = streams->first; stream; stream = stream->next)
        if (stream_is_open(stream) && stream->start < stream->end && input_offer(stream))
            uv_read_start((uv_stream_t *)&stream->pipe, on_allocate, on_read);
}

static void on_written(uv_write_t *request, int status)
{
    /* The stream stays open for reading, so that what the peer sent before it closed is not
     * lost. */
    if (status < 0)
        ((struct worker_stream *)request->handle->data)->is_write_closed = true;
    free(request);
}

static void stream_send(struct worker_stream *stream, const void *bytes, size_t size)
{
    uv_stream_t *pipe = (uv_stream_t *)&stream->pipe;
    struct pending *pending = malloc(sizeof *pending + size);
    if (pending && uv_stream_get_write_queue_size(pipe) < MAX_BEHIND) {
        uv_buf_t buffer = uv_buf_init(memcpy(pending->bytes, bytes, size), size);
        stream->is_write_closed = uv_write(&pending->request, pipe, &buffer, 1, on_written) != 0;
        if (stream->is_write_closed) /* Windows reports a closed peer at once */
            free(pending);
        return;
    }
    free(pending);
    stream_close(stream);
}

void worker_streams_send(struct worker_streams *streams, const void *bytes, size_t size)
{
    for (struct worker_stream *stream = streams->first; stream; stream = stream->next)
        if (stream_is_open(stream) && !stream->finishing && !stream->is_write_closed)
            stream_send(stream, bytes, size);
}

static void on_shut_down(uv_shutdown_t *request, int status)
{
    (void)status;
    stream_close(request->handle->data);
}

void worker_streams_finish(struct worker_streams *streams)
{
    for (struct worker_stream *stream = streams->first; stream; stream = stream->next) {
        if (!stream->finishing &&
            uv_shutdown(&stream->shutdown, (uv_stream_t *)&stream->pipe, on_shut_down) != 0)
            stream_close(stream);
        stream->finishing = true;
    }
}

void worker_streams_close(struct worker_streams *streams)
{
    for (struct worker_stream *stream = streams->first; stream; stream = stream->next)
        stream_close(stream);
}
