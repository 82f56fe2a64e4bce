#include "api/exec_filter.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/vm/internal.h"
#include "daemon/vm/jobs.h"

enum {
    NUMBER_SIZE = 4,
    JOIN_NUMBERS_SIZE = 4 * NUMBER_SIZE,
    FRAME_MAX = AGENT_HEADER_SIZE + AGENT_PAYLOAD_MAX,
    ERROR_FRAME_MAX = AGENT_HEADER_SIZE + NUMBER_SIZE + sizeof(struct error),
};

struct exec_filter {
    struct host_relay_filter filter;
    struct agent_watch watch;

    /* The start of the client's current frame, and how many of the frame's bytes have arrived. */
    uint8_t head[AGENT_HEADER_SIZE + JOIN_NUMBERS_SIZE + sizeof(struct job_id)];
    uint64_t seen;
    uint32_t timeout_ms;
    bool has_started;
    struct job_id job;     /* set before `owns_job`, and never again */
    _Atomic bool owns_job; /* so the job ends if the client goes */

    /* The guest's frames. A partial frame is held back, so that an error frame can replace it. */
    bool has_last_frame, awaits_release;
    size_t passed, used;
    uint8_t frames[FRAME_MAX + HOST_RELAY_PIECE_SIZE + ERROR_FRAME_MAX];
};

static void ownership_note(struct exec_filter *filter, const uint8_t *id)
{
    if (!agent_job_id_is_valid((const char *)id) || *filter->job.text ||
        filter->watch.vm->agent_version < AGENT_VERSION_WITH_JOBS)
        return;
    memcpy(filter->job.text, id, sizeof filter->job.text);
    filter->owns_job = true;
}

static void request_frame_note(struct exec_filter *filter)
{
    const uint8_t *payload = filter->head + AGENT_HEADER_SIZE;
    uint32_t number = agent_number_load(payload);
    if (filter->head[0] == AGENT_TIMEOUT)
        filter->timeout_ms = number;
    if (filter->head[0] == AGENT_JOB && number == AGENT_JOB_OWNED)
        ownership_note(filter, payload + NUMBER_SIZE);
    if (filter->head[0] == AGENT_JOIN && number & AGENT_JOIN_OWNER)
        ownership_note(filter, payload + JOIN_NUMBERS_SIZE);
    if (filter->head[0] == AGENT_START) {
        filter->has_started = true;
        agent_watch_set_timeout(&filter->watch, filter->timeout_ms);
    }
}

static void client_frame_end(struct exec_filter *filter)
{
    if (!filter->has_started)
        request_frame_note(filter);
    else if (filter->head[0] == AGENT_RELEASE)
        filter->owns_job = false;
    memset(filter->head, 0, sizeof filter->head);
    filter->seen = 0;
}

static void client_observe(struct host_relay_filter *base, const void *data, size_t size)
{
    struct exec_filter *filter = (struct exec_filter *)base;
    for (size_t at = 0, count; at < size; at += count) {
        uint64_t end = AGENT_HEADER_SIZE + (uint64_t)agent_header_size(filter->head);
        count = 1;
        if (filter->seen < sizeof filter->head)
            filter->head[filter->seen] = ((const uint8_t *)data)[at];
        else
            count = end - filter->seen < size - at ? (size_t)(end - filter->seen) : size - at;
        filter->seen += count;
        if (filter->seen == AGENT_HEADER_SIZE + (uint64_t)agent_header_size(filter->head))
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
        filter->awaits_release = header[0] == AGENT_EXIT && filter->owns_job;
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
    /* Stay open for the client's AGENT_RELEASE. Until then the job keeps its exit code. */
    if (filter->awaits_release) {
        *is_last = count != UV_ETIMEDOUT;
        return uv_buf_init(NULL, 0);
    }

    struct vm *vm = filter->watch.vm;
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
        if (filter->owns_job && vm_current_state(vm) == VM_SAVED)
            error_append(&error, "; after a restore it goes on as the job %s/%s", vm->name,
                         filter->job.text);
    }
    if (!ok)
        error_frame_add(filter, &error);
    *is_last = filter->has_last_frame && !filter->awaits_release;
    return uv_buf_init((char *)filter->frames, (unsigned)filter->passed);
}

static void filter_destroy(struct host_relay_filter *base)
{
    struct exec_filter *filter = (struct exec_filter *)base;
    if (filter->owns_job)
        vm_release_job(filter->watch.vm, filter->watch.boot, filter->job.text);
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
