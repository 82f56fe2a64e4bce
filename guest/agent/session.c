/* Serves one request. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "guest/agent/container.h"
#include "guest/agent/job.h"

/* These return true if a job has taken the stream over. */

static bool success_report(int stream)
{
    frame_write_numbers(stream, AGENT_EXIT, (uint32_t[3]){0}, 3);
    return false;
}

static bool join_serve(const char *id, const struct join *join, int stream)
{
    bool releases = join->flags & AGENT_JOIN_RELEASE;
    if (job_table_join(id, join, releases ? -1 : stream))
        return !releases || success_report(stream);
    if (errno == ENOENT)
        return request_refuse(stream, AGENT_EXIT_NOT_FOUND, "there is no such job");
    return request_refuse(stream, AGENT_EXIT_FAILED, "the job has too many clients, or is stuck");
}

static bool command_serve(struct request *request, int stream, struct frame *frame)
{
    if (request->identity && identity_set(request->identity))
        return success_report(stream);
    if (request->mode != AGENT_JOB_OWNED)
        job_table_prune(frame);
    int listener = *request->job ? job_table_add(request->job) : -1;
    /* The client has sent its request again, as it could not tell whether the first had come. */
    if (listener < 0 && *request->job && errno == EADDRINUSE) {
        struct join join = {.flags = request->mode == AGENT_JOB_OWNED ? AGENT_JOIN_AS_OWNER : 0};
        return join_serve(request->job, &join, stream);
    }
    if (listener < 0 && request->mode != AGENT_JOB_OWNED) {
        char text[128];
        (void)snprintf(text, sizeof text, "the guest cannot keep a job in /run/berth: %s",
                       strerror(errno));
        return request_refuse(stream, AGENT_EXIT_FAILED, text);
    }
    if (container)
        container_complete_request(request);
    job_run(request, stream, listener, frame);
    return true;
}

static bool request_serve(struct request *request, int stream, struct frame *frame)
{
    if (request->kind == REQUEST_RUN)
        return command_serve(request, stream, frame);
    if (request->kind == REQUEST_JOIN)
        return join_serve(request->job, &request->join, stream);
    job_table_list(stream, &request->served, frame);
    return success_report(stream);
}

void session_run(int stream, struct frame *frame)
{
    static struct request request;
    if (!request_read(&request, stream, frame) || !request_serve(&request, stream, frame))
        stream_finish(stream);
}
