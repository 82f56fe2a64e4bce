/* Starts commands in a guest, attached or as jobs. */
#include <stdlib.h>
#include <string.h>

#include "cli/session.h"
#include "common/members.h"
#include "common/text.h"
#include "common/units.h"
#include "host/channel.h"

enum { A_WEEK = 7 * 86400 };

uv_file agent_open(struct client *client, const char *name, const char *route, struct error *error)
{
    struct path path = client_path("vms", name, route);
    host_channel_ignore_hang_ups();
    return client_open_tunnel(client, path.text, "berth-exec", error);
}

bool exec_explain(struct error *error)
{
    if (error->code != ERR_AGENT_LOST)
        return false;
    return error_set(error, ERR_NO_SERVICE,
                     "the command was cut off: the service was stopped or restarted, or the "
                     "connection to it broke");
}

/* As with Docker, --env wins over --env-file wherever each stands. */
static json_t *variables_of(json_t *options)
{
    json_t *variables = json_array();
    json_array_extend(variables, json_object_get(options, "env_files"));
    json_t *given = json_object_get(options, "env");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (json_is_string(json_array_get(given, i)))
            json_array_append(variables, json_array_get(given, i));
    return variables;
}

/* A list that ends with NULL, with the array's texts and then `more`. It is never freed. */
static const char **texts_of(json_t *array, char **more)
{
    size_t count = json_array_size(array), extra = 0;
    while (more && more[extra])
        extra++;
    const char **texts = calloc(count + extra + 1, sizeof *texts);
    for (size_t i = 0; texts && i < count + extra; i++)
        texts[i] = i < count ? item_text(array, i) : more[i - count];
    return texts;
}

static bool request_make(struct invocation *invocation, enum agent_program program,
                         struct agent_request *request, struct error *error)
{
    json_t *options = invocation->options;
    const char *timeout = text_member(options, "timeout", NULL);
    const char *entrypoint = text_member(options, "entrypoint", NULL);
    int64_t timeout_s = 0;
    if (timeout && (!duration_parse(timeout, &timeout_s) || timeout_s < 1 || timeout_s > A_WEEK)) {
        error_set(error, ERR_USAGE, "--timeout must be a time from 1s to 7d, not \"%s\"", timeout);
        return false;
    }
    json_t *first = member_array(options, "first_words");
    if (entrypoint && *entrypoint)
        json_array_append_new(first, json_string(entrypoint));
    json_object_set_new(options, "variables", variables_of(options));
    *request = (struct agent_request){
        texts_of(first, invocation->rest),
        texts_of(json_object_get(options, "variables"), NULL),
        text_member(options, "user", NULL),
        text_member(options, "directory", NULL),
        .timeout_s = (uint32_t)timeout_s,
        .handed_over = texts_of(json_object_get(options, "hand_over"), NULL),
    };
    if (!request->arguments || !request->variables || !request->handed_over) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return false;
    }
    if (program == AGENT_PROGRAM_ENTRYPOINT && !entrypoint)
        agent_request_use_entrypoint(request);
    else if (!*request->arguments)
        agent_request_use_shell(request);
    return true;
}

static json_t *list_of(const char *const *texts)
{
    json_t *list = json_array();
    for (; *texts; texts++) {
        if (json_array_append_new(list, json_string(*texts)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *job_body(const struct agent_request *request, json_t *options)
{
    json_t *env = json_object();
    for (const char *const *variable = request->variables; *variable; variable++) {
        size_t length = strcspn(*variable, "=");
        json_object_setn_new(env, *variable, length, json_string(*variable + length + 1));
    }
    bool is_main = request->program == AGENT_PROGRAM_MAIN;
    return json_pack("{so sb so ss* ss* so sO* sb sb}", "command",
                     is_main ? json_array() : list_of(request->arguments), "entrypoint",
                     is_main || request->program == AGENT_PROGRAM_ENTRYPOINT, "env", env, "user",
                     request->user, "directory", request->directory, "hand_over",
                     list_of(request->handed_over), "timeout", json_object_get(options, "timeout"),
                     "terminal", member_is_on(options, "terminal"), "interactive",
                     member_is_on(options, "interactive"));
}

static bool job_start(struct invocation *invocation, const char *name,
                      const struct agent_request *request, struct error *error)
{
    struct call call = {"POST", client_path("vms", name, "jobs"),
                        .body = job_body(request, invocation->options)};
    if (!call.body)
        return error_set(error, ERR_USAGE, "the arguments of a detached job must be in UTF-8");
    json_t *job = client_call(invocation->client, &call, error);
    json_decref(call.body);
    if (!job)
        return false;
    printf("%s/%s\n", name, text_member(job, "id", ""));
    json_decref(job);
    invocation->exit_code = 0;
    return true;
}

bool exec_in_vm(struct invocation *invocation, const char *name, enum agent_program program,
                struct resume_point *saved_at, struct error *error)
{
    /* The session's threads may outlast this call. */
    static struct agent_request request;
    static struct job_id id;
    json_t *options = invocation->options;
    invocation->exit_code = EXIT_NOT_RUN;
    if (!request_make(invocation, program, &request, error))
        return false;
    if (member_is_on(options, "detach"))
        return job_start(invocation, name, &request, error);
    /* Without a command the guest most likely runs a shell, which needs a terminal. */
    bool has_input = !member_is_on(options, "no_input");
    bool is_prompt = !(invocation->rest && *invocation->rest) && has_input &&
                     uv_guess_handle(0) == UV_TTY && uv_guess_handle(1) == UV_TTY;
    id = job_id_new();
    struct session_options session = {name,
                                      id.text,
                                      &request,
                                      .has_input = has_input,
                                      .saved_at = saved_at,
                                      .has_terminal =
                                          is_prompt || member_is_on(options, "terminal")};
    return session_run(invocation, &session, error);
}

bool run_exec(struct invocation *invocation, struct error *error)
{
    return exec_in_vm(invocation, invocation->operands[0], AGENT_PROGRAM_GIVEN, NULL, error);
}
