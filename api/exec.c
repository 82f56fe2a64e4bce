/* The routes that run commands in a guest. */
#include <stdlib.h>
#include <string.h>

#include "api/command.h"
#include "api/exec_filter.h"
#include "api/exec_output.h"
#include "api/handlers.h"
#include "common/base64.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/vm/agent.h"

const struct field exec_query[] = {{AGENT_WAIT_FIELD}, {0}};

const struct field exec_body[] = {
    COMMAND_FIELDS,
    {"stdin", FIELD_TEXT, .max = INT32_MAX},
    {"encoding", FIELD_CHOICE, .choices = "text, base64", .fallback = "\"text\""},
    {0},
};

struct captured {
    char *bytes;
    size_t size;
};

struct run {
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

static bool run_start(struct agent_session *session, const struct agent_request *command,
                      struct error *error)
{
    struct request *request = ((struct run *)session->client.context)->request;
    uv_file stream = agent_open(request, error);
    agent_session_init(session, request->vm, stream, &request->caller);
    return stream >= 0 && agent_session_start(session, command, error);
}

static bool output_capture(void *context, uint8_t type, const void *data, size_t size,
                           struct error *error)
{
    struct run *run = context;
    struct caller *caller = &run->request->caller;
    exec_output_append(&run->output, run->request, type == AGENT_STDERR, data, size);
    return !caller->is_gone(caller) || error_caller_gone(error);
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
    struct command command;
    bool ok = command_parse(&command, body, error) && run_start(session, &command.request, error);
    command_free(&command);
    ok = ok && agent_write(&session->client, input->bytes, input->size, error);
    ok = ok && agent_finish(&session->client, error);
    return ok || agent_session_explain(session, error);
}

bool handle_vm_exec(struct request *request, struct error *error)
{
    struct run run = {.request = request};
    struct agent_session session = {.client = {-1, output_capture, &run}};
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
        ok = exec_output_reply(&run.output, request, outcome, is_base64, error);
    }
    exec_output_free(&run.output);
    return ok;
}

bool handle_vm_flush(struct request *request, struct error *error)
{
    return vm_flush(request->vm, member_is_on(request->body, "final"), &request->caller, error) &&
           reply_empty(request);
}
