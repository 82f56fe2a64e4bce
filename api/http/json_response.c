/* A large document mostly refers to values that the daemon holds anyway, such as a VM's labels. So
 * a thread writes its text as the client reads, and slow clients do not each hold a copy. */
#include "api/http/json_response.h"

#include <stdlib.h>

#include "api/http/byte_pipe.h"

enum { SMALL_SIZE = 64 << 10, FORMAT = JSON_INDENT(2), READ_TIMEOUT_MS = 1000 };

struct writer {
    json_t *json;
    struct byte_pipe *queue;
    uv_thread_t thread;
};

static int piece_write(const char *text, size_t size, void *queue)
{
    return byte_pipe_write(queue, text, size) ? 0 : -1;
}

static void writer_run(void *argument)
{
    struct writer *writer = argument;
    if (json_dump_callback(writer->json, piece_write, writer->queue, FORMAT) == 0)
        byte_pipe_write(writer->queue, "\n", 1);
    byte_pipe_close(writer->queue);
}

static ssize_t writer_read(void *context, uint64_t position, char *data, size_t size)
{
    (void)position;
    struct writer *writer = context;
    int64_t count;
    do
        count = byte_pipe_read(writer->queue, data, size, READ_TIMEOUT_MS);
    while (count == BYTE_PIPE_TIMEOUT);
    return count > 0 ? (ssize_t)count : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void writer_destroy(void *context)
{
    struct writer *writer = context;
    byte_pipe_close(writer->queue);
    uv_thread_join(&writer->thread);
    byte_pipe_destroy(writer->queue);
    json_decref(writer->json);
    free(writer);
}

static struct writer *writer_start(json_t *json)
{
    struct writer *writer = malloc(sizeof *writer);
    if (!writer)
        return NULL;
    *writer = (struct writer){.json = json_incref(json), .queue = byte_pipe_create()};
    if (writer->queue && uv_thread_create(&writer->thread, writer_run, writer) == 0)
        return writer;
    byte_pipe_destroy(writer->queue);
    json_decref(json);
    free(writer);
    return NULL;
}

static struct MHD_Response *large_response_create(json_t *json, size_t size)
{
    struct writer *writer = writer_start(json);
    if (!writer)
        return NULL;
    struct MHD_Response *response =
        MHD_create_response_from_callback(size, SMALL_SIZE, writer_read, writer, writer_destroy);
    if (!response)
        writer_destroy(writer);
    return response;
}

struct MHD_Response *json_response_create(json_t *json)
{
    char text[SMALL_SIZE];
    size_t size = json_dumpb(json, text, sizeof text, FORMAT);
    struct MHD_Response *response = NULL;
    if (size >= sizeof text) {
        response = large_response_create(json, size + 1);
    } else if (size) {
        text[size] = '\n';
        response = MHD_create_response_from_buffer(size + 1, text, MHD_RESPMEM_MUST_COPY);
    }
    json_decref(json);
    return response;
}
