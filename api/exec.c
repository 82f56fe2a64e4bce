/* The routes that run commands in a guest. */
#include <stdlib.h>
#include <string.h>

#include "api/exec_filter.h"
#include "api/exec_output.h"
#include "api/handlers.h"
#include "common/base64.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/vm/agent.h"

enum { TEXT_LIMIT = 128 << 10, TEXTS_LIMIT = 4096 };

const struct field exec_query[] = {{AGENT_WAIT_FIELD}, {0}};

const struct field exec_body[] = {
    {"command", FIELD_TEXT, .max = TEXT_LIMIT, .list = TEXTS_LIMIT, .required = true},
    {"env", FIELD_TEXT, .max = TEXT_LIMIT, .map = TEXTS_LIMIT},
    {"user", FIELD_TEXT, .min = 1, .max = 256},
    {"directory", FIELD_TEXT, .min = 1, .max = PATH_LIMIT},
    {"timeout", FIELD_DURATION, .min = 1, .max = A_WEEK},
    {"stdin", FIELD_TEXT, .max = INT32_MAX},
    {"encoding", FIELD_CHOICE, .choices = "text, base64", .fallback = "\"text\""},
    {0},
};

struct captured {
    char *bytes;
    size_t size;
};

struct job {
    struct request *request;
    struct exec_output output;
};

static uv_file agent_open(struct request *request, struct error *error)
{
    return vm_open_agent(request->vm, member_number(request->query, "wait"), &request->caller,
                         error);
}

bool handle_vm_exec_stream(struct request *request, struct error *error)
{
    if (!request_check_upgrade(request, EXEC_PROTOCOL, error))
        return false;
    uv_file stream = agent_open(request, error);
    return stream >= 0 && exec_filter_tunnel(request, stream, false, error);
}

static bool job_is_abandoned(void *context)
{
    struct caller *caller = &((struct job *)context)->request->caller;
    return caller->is_gone(caller);
}

static bool job_start(struct agent_session *session, const struct agent_request *command,
                      struct error *error)
{
    struct request *request = ((struct job *)session->client.context)->request;
    uv_file stream = agent_open(request, error);
    agent_session_init(session, request->vm, stream, &request->caller);
    return stream >= 0 && agent_session_start(session, command, error);
}

static bool output_capture(void *context, uint8_t type, const void *data, size_t size,
                           struct error *error)
{
    struct job *job = context;
    exec_output_append(&job->output, job->request, type == AGENT_STDERR, data, size);
    return !job_is_abandoned(job) || error_set(error, ERR_TIMED_OUT, "the caller has gone");
}

static bool input_decode(json_t *body, bool is_base64, struct captured *input, struct error *error)
{
    const char *text = text_member(body, "stdin", "");
    *input = (struct captured){strdup(text), strlen(text)};
    if (!input->bytes)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return !is_base64 || base64_decode(text, input->bytes, &input->size) ||
           error_set(error, ERR_INVALID_FIELD, "stdin is not base64");
}

static bool command_run(struct agent_session *session, json_t *body, const struct captured *input,
                        struct error *error)
{
    const char *arguments[TEXTS_LIMIT + 1] = {0}, *variables[TEXTS_LIMIT + 1] = {0};
    json_t *command = json_object_get(body, "command"), *env = json_object_get(body, "env");
    if (!json_array_size(command))
        return error_set(error, ERR_INVALID_FIELD, "command needs at least a program's name");
    for (size_t i = 0; i < json_array_size(command); i++)
        arguments[i] = json_string_value(json_array_get(command, i));
    json_t *pairs = json_array();
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at)) {
        json_t *pair = json_sprintf("%s=%s", json_object_iter_key(at),
                                    json_string_value(json_object_iter_value(at)));
        variables[json_array_size(pairs)] = json_string_value(pair);
        json_array_append_new(pairs, pair);
    }
    struct agent_request request = {arguments, variables, text_member(body, "user", NULL),
                                    text_member(body, "directory", NULL),
                                    .timeout_s = (uint32_t)member_number(body, "timeout")};
    bool ok = job_start(session, &request, error);
    json_decref(pairs);
    ok = ok && agent_write(&session->client, input->bytes, input->size, error);
    ok = ok && agent_finish(&session->client, error);
    return ok || agent_session_explain(session, error);
}

bool handle_vm_exec(struct request *request, struct error *error)
{
    struct job job = {.request = request};
    struct agent_session session = {.client = {-1, output_capture, &job}};
    const struct agent_client *client = &session.client;
    struct captured input;
    bool is_base64 = strcmp(text_member(request->body, "encoding", ""), "base64") == 0;
    bool ok = input_decode(request->body, is_base64, &input, error);
    ok = ok && command_run(&session, request->body, &input, error);
    file_close(client->stream);
    free(input.bytes);
    if (ok) {
        json_t *outcome = json_pack("{si so* sb}", "exit_code", (int)client->exit_code, "signal",
                                    client->signal ? json_integer(client->signal) : NULL,
                                    "timed_out", client->has_timed_out);
        ok = exec_output_reply(&job.output, request, outcome, is_base64, error);
    }
    exec_output_free(&job.output);
    return ok;
}
