#include "api/exec_filter.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/vm/agent.h"

enum {
    NUMBER_SIZE = 4,
    FRAME_MAX = AGENT_HEADER_SIZE + AGENT_PAYLOAD_MAX,
    ERROR_FRAME_MAX = AGENT_HEADER_SIZE + NUMBER_SIZE + sizeof(struct error),
};

struct exec_filter {
    struct host_relay_filter filter;
    struct agent_watch watch;

    /* The client's current frame: its header and first number, and how much of it has come. */
    uint8_t head[AGENT_HEADER_SIZE + NUMBER_SIZE];
    uint64_t seen;
    uint32_t timeout_ms;
    bool has_started;

    /* The guest's frames. One is held back until it is whole, so that another can take its place.
     */
    bool has_last_frame;
    size_t passed, used;
    uint8_t frames[FRAME_MAX + HOST_RELAY_PIECE_SIZE + ERROR_FRAME_MAX];
};

static void client_frame_end(struct exec_filter *filter)
{
    if (filter->head[0] == AGENT_TIMEOUT)
        filter->timeout_ms = agent_number_load(filter->head + AGENT_HEADER_SIZE);
    if (filter->head[0] == AGENT_START) {
        filter->has_started = true;
        agent_watch_set_timeout(&filter->watch, filter->timeout_ms);
    }
    memset(filter->head, 0, sizeof filter->head);
    filter->seen = 0;
}

static void client_observe(struct host_relay_filter *base, const void *data, size_t size)
{
    struct exec_filter *filter = (struct exec_filter *)base;
    for (size_t at = 0; at < size && !filter->has_started; at++) {
        if (filter->seen < sizeof filter->head)
            filter->head[filter->seen] = ((const uint8_t *)data)[at];
        if (++filter->seen == AGENT_HEADER_SIZE + (uint64_t)agent_header_size(filter->head))
            client_frame_end(filter);
    }
}

/* Moves `passed` over the frames that are whole. */
static bool guest_frames_take(struct exec_filter *filter, struct error *error)
{
    while (filter->used - filter->passed >= AGENT_HEADER_SIZE && !filter->has_last_frame) {
        const uint8_t *header = filter->frames + filter->passed;
        if (agent_header_size(header) > AGENT_PAYLOAD_MAX)
            return error_set(error, ERR_AGENT_LOST,
                             "the guest's agent sent a frame that is too large");
        size_t size = AGENT_HEADER_SIZE + agent_header_size(header);
        if (size > filter->used - filter->passed)
            break;
        filter->has_last_frame = header[0] == AGENT_EXIT || header[0] == AGENT_ERROR;
        filter->passed += size;
    }
    return true;
}

static void error_frame_add(struct exec_filter *filter, const struct error *error)
{
    uint8_t *frame = filter->frames + filter->passed;
    size_t length = strlen(error->message);
    agent_header_store(frame, AGENT_ERROR, (uint32_t)(NUMBER_SIZE + length));
    agent_number_store(frame + AGENT_HEADER_SIZE,
                       error->code == ERR_TIMED_OUT ? AGENT_EXIT_TIMED_OUT : AGENT_EXIT_FAILED);
    memcpy(frame + AGENT_HEADER_SIZE + NUMBER_SIZE, error->message, length);
    filter->passed += AGENT_HEADER_SIZE + NUMBER_SIZE + length;
    filter->has_last_frame = true;
}

static uv_buf_t guest_pass(struct host_relay_filter *base, const void *data, int64_t count,
                           bool *is_last)
{
    struct exec_filter *filter = (struct exec_filter *)base;
    filter->used -= filter->passed;
    if (filter->passed)
        memmove(filter->frames, filter->frames + filter->passed, filter->used);
    filter->passed = 0;

    struct error error;
    bool ok;
    if (count > 0) {
        memcpy(filter->frames + filter->used, data, (size_t)count);
        filter->used += (size_t)count;
        ok = guest_frames_take(filter, &error);
    } else if (count == UV_ETIMEDOUT) {
        ok = agent_watch_check(&filter->watch, &error);
    } else {
        ok = agent_watch_explain_loss(&filter->watch, &error);
    }
    if (!ok)
        error_frame_add(filter, &error);
    *is_last = filter->has_last_frame;
    return uv_buf_init((char *)filter->frames, (unsigned)filter->passed);
}

static void filter_destroy(struct host_relay_filter *filter)
{
    free(filter);
}

bool exec_filter_tunnel(struct request *request, uv_file stream, bool has_started,
                        struct error *error)
{
    struct exec_filter *filter = calloc(1, sizeof *filter);
    if (!filter) {
        file_close(stream);
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    filter->filter = (struct host_relay_filter){client_observe, guest_pass, filter_destroy};
    filter->has_started = has_started;
    agent_watch_init(&filter->watch, request->vm, NULL);
    reply_set_tunnel_filter(request, &filter->filter);
    return reply_tunnel(request, EXEC_PROTOCOL, stream, error);
}
