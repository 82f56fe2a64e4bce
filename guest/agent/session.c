/* Serves one request. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "guest/agent/container.h"
#include "guest/agent/job.h"

static void finish_with_success(int stream)
{
    static const uint32_t zeros[3];
    frame_write(stream, AGENT_EXIT, zeros, sizeof zeros);
    stream_finish(stream);
}

static void finish_with_error(int stream, uint32_t exit_code, const char *text)
{
    request_refuse(stream, exit_code, text);
    stream_finish(stream);
}

/* Hands the stream to the job, which finishes it. A release needs no more than an answer. */
static void join_serve(const char *id, const struct join *join, int stream)
{
    bool releases = join->flags & AGENT_JOIN_RELEASE;
    if (job_table_join(id, join, releases ? -1 : stream)) {
        if (releases)
            finish_with_success(stream);
    } else if (errno == ENOENT) {
        finish_with_error(stream, AGENT_EXIT_NOT_FOUND, "there is no such job");
    } else {
        finish_with_error(stream, AGENT_EXIT_FAILED, "the job has too many clients, or is stuck");
    }
}

static void command_serve(struct request *request, int stream, struct frame *frame)
{
    if (request->identity && identity_set(request->identity)) {
        finish_with_success(stream);
        return;
    }
    if (request->mode != AGENT_JOB_OWNED)
        job_table_prune(frame);
    int listener = *request->job ? job_table_add(request->job) : -1;
    /* The client has sent its request again, as it could not tell whether the first had come. */
    if (listener < 0 && *request->job && errno == EADDRINUSE) {
        struct join join = {.flags = request->mode == AGENT_JOB_OWNED ? AGENT_JOIN_AS_OWNER : 0};
        join_serve(request->job, &join, stream);
        return;
    }
    if (listener < 0 && request->mode != AGENT_JOB_OWNED) {
        char text[128];
        (void)snprintf(text, sizeof text, "the guest cannot keep a job in /run/berth: %s",
                       strerror(errno));
        finish_with_error(stream, AGENT_EXIT_FAILED, text);
        return;
    }
    if (container)
        container_complete_request(request);
    job_run(request, stream, listener, frame);
}

void session_run(int stream, struct frame *frame)
{
    static struct request request;
    if (!request_read(&request, stream, frame)) {
        stream_finish(stream);
    } else if (request.kind == REQUEST_RUN) {
        command_serve(&request, stream, frame);
    } else if (request.kind == REQUEST_JOIN) {
        join_serve(request.job, &request.join, stream);
    } else {
        job_table_list(stream, &request.served, frame);
        finish_with_success(stream);
    }
}
