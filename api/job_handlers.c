/* The routes of jobs. */
#include <string.h>

#include "api/command.h"
#include "api/handlers.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/vm/jobs.h"

enum { LINUX_SIGKILL = 9, DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80 };

const struct field job_body[] = {
    COMMAND_FIELDS,
    {"terminal", FIELD_BOOLEAN, .fallback = "false"},
    {"interactive", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

const struct field job_logs_query[] = {
    {"follow", FIELD_BOOLEAN, .fallback = "false"},
    {"stream", FIELD_CHOICE, .choices = "both, stdout, stderr", .fallback = "\"both\""},
    {AGENT_WAIT_FIELD},
    {0},
};

const struct field job_wait_query[] = {
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK},
    {AGENT_WAIT_FIELD},
    {0},
};

const struct field job_kill_body[] = {
    {"signal", FIELD_INTEGER, .min = 1, .max = 64, .fallback = "9"},
    {0},
};

bool handle_job_start(struct request *request, struct error *error)
{
    struct command command;
    json_t *job = NULL;
    if (command_parse(&command, request->body, error)) {
        bool has_terminal = member_is_on(request->body, "terminal");
        bool keeps_input = has_terminal || member_is_on(request->body, "interactive");
        command.request.rows = has_terminal ? DEFAULT_ROWS : 0;
        command.request.columns = DEFAULT_COLUMNS;
        command.request.mode = keeps_input ? AGENT_JOB_DETACHED_WITH_INPUT : AGENT_JOB_DETACHED;
        job = vm_start_job(request->vm, &command.request, member_number(request->query, "wait"),
                           &request->caller, error);
    }
    command_free(&command);
    return reply_json(request, 201, job);
}

bool handle_job_list(struct request *request, struct error *error)
{
    json_t *jobs =
        vm_list_jobs(request->vm, member_number(request->query, "wait"), &request->caller, error);
    return jobs && reply_json(request, 200, json_pack("{so}", "jobs", jobs));
}

static json_t *job_join(struct request *request, struct job_call call, struct error *error)
{
    call.id = request->names[1];
    call.wait_s = member_number(request->query, "wait");
    return vm_join_job(request->vm, &call, &request->caller, error);
}

bool handle_job_show(struct request *request, struct error *error)
{
    return reply_json(request, 200, job_join(request, (struct job_call){0}, error));
}

bool handle_job_wait(struct request *request, struct error *error)
{
    struct job_call call = {.flags = AGENT_JOIN_WAIT,
                            .timeout_s = member_number(request->query, "timeout")};
    return reply_json(request, 200, job_join(request, call, error));
}

/* Waits for the job's end only after SIGKILL, since a program may catch any other signal. */
bool handle_job_kill(struct request *request, struct error *error)
{
    struct job_call call = {.signal = (uint32_t)member_number(request->body, "signal")};
    call.flags = call.signal == LINUX_SIGKILL ? AGENT_JOIN_WAIT : 0;
    return reply_json(request, 200, job_join(request, call, error));
}

static bool output_reply(void *context, uint8_t type, const void *data, size_t size,
                         struct error *error)
{
    struct request *request = context;
    const char *left_out = type == AGENT_STDOUT ? "stderr" : "stdout";
    return !strcmp(text_member(request->query, "stream", ""), left_out) ||
           reply_write(request, data, size) || error_caller_gone(error);
}

bool handle_job_logs(struct request *request, struct error *error)
{
    uint32_t follows = member_is_on(request->query, "follow") ? AGENT_JOIN_WAIT : 0;
    struct job_call call = {
        .flags = AGENT_JOIN_OUTPUT | follows, .output = output_reply, .context = request};
    reply_begin(request, TYPE_BYTES);
    json_t *job = job_join(request, call, error);
    json_decref(job);
    return job && reply_write(request, "", 0);
}
