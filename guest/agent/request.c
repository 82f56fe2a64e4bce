/* Reads what a client asks for. The process ends with the request, so nothing is freed. */
#include "guest/agent/agent.h"

#include <stdlib.h>
#include <string.h>

bool request_refuse(int stream, uint32_t exit_code, const char *text)
{
    frame_write_text(stream, AGENT_ERROR, exit_code, text);
    return false;
}

bool request_is_first_command(const struct request *request)
{
    return request->program == AGENT_PROGRAM_ENTRYPOINT || request->program == AGENT_PROGRAM_MAIN;
}

static bool job_id_take(struct request *request, const char *id)
{
    if (!agent_job_id_is_valid(id))
        return false;
    memcpy(request->job, id, sizeof request->job);
    return true;
}

static void ports_take(struct port_set *ports, const struct frame *frame)
{
    for (unsigned i = 0; i < frame->size / sizeof(uint32_t); i++) {
        uint16_t port = (uint16_t)frame_number(frame, i);
        ports->bits[port / 8] |= 1 << port % 8;
        ports->is_used = true;
    }
}

/* False if the frame makes no sense. */
static bool option_take(struct request *request, const struct frame *frame)
{
    switch (frame->type) {
    case AGENT_USER: request->user = strdup(frame_text(frame, 0)); break;
    case AGENT_DIRECTORY: request->directory = strdup(frame_text(frame, 0)); break;
    case AGENT_IDENTITY: request->identity = strdup(frame_text(frame, 0)); break;
    case AGENT_COPY: request->is_copy = true; break;
    case AGENT_PROGRAM: request->program = frame_number(frame, 0); break;
    case AGENT_TIMEOUT: request->timeout_ms = frame_number(frame, 0); break;
    case AGENT_TERMINAL:
        request->terminal = true;
        request->window = frame_window(frame);
        break;
    case AGENT_JOB:
        request->mode = frame_number(frame, 0);
        return job_id_take(request, frame_text(frame, 1));
    case AGENT_JOIN:
        request->kind = REQUEST_JOIN;
        request->join = (struct join){frame_number(frame, 0), frame_number(frame, 1),
                                      frame_wide_number(frame, 2)};
        return job_id_take(request, frame_text(frame, 4));
    case AGENT_LIST:
        request->kind = REQUEST_LIST;
        ports_take(&request->served, frame);
        break;
    default: break;
    }
    return true;
}

bool request_read(struct request *request, int stream, struct frame *frame)
{
    size_t most = AGENT_REQUEST_MAX / AGENT_HEADER_SIZE + 1, total = 0;
    char **argument = request->arguments = calloc(most, sizeof(char *));
    char **variable = request->variables = calloc(most, sizeof(char *));
    char **path = request->handed_over = calloc(most, sizeof(char *));
    while (argument && variable && path && frame_read(stream, frame)) {
        total += AGENT_HEADER_SIZE + frame->size;
        if (total > AGENT_REQUEST_MAX)
            return request_refuse(stream, AGENT_EXIT_FAILED,
                                  "the command and its environment are over 4 MiB");
        if (frame->type == AGENT_START)
            return request->kind != REQUEST_RUN || request->arguments[0] ||
                   request_refuse(stream, AGENT_EXIT_FAILED, "no command was given");
        if (frame->type == AGENT_ARGUMENT)
            *argument++ = strdup(frame_text(frame, 0));
        else if (frame->type == AGENT_VARIABLE)
            *variable++ = strdup(frame_text(frame, 0));
        else if (frame->type == AGENT_HAND_OVER)
            *path++ = strdup(frame_text(frame, 0));
        else if (!option_take(request, frame))
            return request_refuse(stream, AGENT_EXIT_FAILED, "that is not the id of a job");
    }
    return false;
}
