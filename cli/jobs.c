/* `berth job`. A job is named VM/ID, and a VM's name alone means its latest. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/session.h"
#include "common/members.h"
#include "common/text.h"

enum { LISTING_WAIT_S = 2, SHOWN_COMMAND_LENGTH = 60 };

static json_t *jobs_get(struct client *client, const char *vm, json_t *query, struct error *error)
{
    struct call call = {"GET", client_path("vms", vm, "jobs"), .query = query};
    json_t *reply = client_call(client, &call, error);
    json_t *jobs = json_incref(json_object_get(reply, "jobs"));
    json_decref(reply);
    return jobs;
}

/* Returns the description of the job that the first operand names. */
static json_t *job_find(struct invocation *invocation, struct error *error)
{
    struct path vm = path_of(invocation->operands[0]);
    char *id = strchr(vm.text, '/');
    if (id)
        *id++ = '\0';
    json_t *jobs = jobs_get(invocation->client, vm.text, NULL, error), *found = NULL;
    for (size_t i = 0; i < json_array_size(jobs); i++)
        if (!id || !strcmp(text_member(json_array_get(jobs, i), "id", ""), id))
            found = json_array_get(jobs, i);
    if (jobs && !found)
        error_set(error, ERR_JOB_NOT_FOUND, "VM %s has no job%s%s; `berth job ls` lists them",
                  vm.text, id ? " " : "", id ?: "");
    json_incref(found);
    json_decref(jobs);
    return found;
}

static struct path job_path(json_t *job, const char *action)
{
    struct path jobs = client_path("vms", text_member(job, "vm", ""), "jobs"), path;
    snprintf(path.text, sizeof path.text, "%.2000s/%s/%s", jobs.text, text_member(job, "id", ""),
             action);
    return path;
}

static bool job_join(struct invocation *invocation, uint32_t flags, struct error *error)
{
    invocation->exit_code = EXIT_NOT_RUN;
    json_t *job = job_find(invocation, error);
    /* The options own the job's description, as the session's threads may outlast this call. */
    if (json_object_set_new(invocation->options, "job", job) != 0)
        return false;
    bool attaches = flags & AGENT_JOIN_INPUT;
    struct session_options options = {
        text_member(job, "vm", ""),
        text_member(job, "id", ""),
        .join_flags = flags,
        .has_input = attaches && !member_is_on(invocation->options, "no_input"),
        .has_terminal = attaches && member_is_on(job, "terminal"),
    };
    return session_run(invocation, &options, error);
}

bool run_job_logs(struct invocation *invocation, struct error *error)
{
    uint32_t follows = member_is_on(invocation->options, "follow") ? AGENT_JOIN_WAIT : 0;
    bool ok = job_join(invocation, AGENT_JOIN_OUTPUT | follows, error) ||
              invocation->exit_code == AGENT_EXIT_TIMED_OUT;
    invocation->exit_code = !ok; /* how the job ended is for `job wait` to tell */
    return ok;
}

bool run_job_attach(struct invocation *invocation, struct error *error)
{
    return job_join(invocation, AGENT_JOIN_OUTPUT | AGENT_JOIN_WAIT | AGENT_JOIN_INPUT, error);
}

bool run_job_wait(struct invocation *invocation, struct error *error)
{
    invocation->exit_code = EXIT_NOT_RUN;
    json_t *job = job_find(invocation, error);
    if (!job)
        return false;
    struct call call = {"GET", job_path(job, "wait"), .query = invocation->options};
    invocation->client->retries = true;
    json_t *ended = client_call(invocation->client, &call, error);
    json_decref(job);
    if (ended)
        invocation->exit_code = (int)member_number(ended, "exit_code");
    return invocation_finish(invocation, ended);
}

bool run_job_kill(struct invocation *invocation, struct error *error)
{
    json_t *job = job_find(invocation, error);
    if (!job)
        return false;
    struct call call = {"POST", job_path(job, "kill"), .body = invocation->options};
    json_decref(job);
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

json_t *parse_signal(const char *text, struct error *error)
{
    static const char *const names[] = {
        [1] = "HUP",   [2] = "INT",   [3] = "QUIT",  [6] = "ABRT",  [9] = "KILL",  [10] = "USR1",
        [12] = "USR2", [14] = "ALRM", [15] = "TERM", [18] = "CONT", [19] = "STOP", [28] = "WINCH",
    };
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (size_t number = 0; number < sizeof names / sizeof *names; number++)
        if (names[number] && strcasecmp(name, names[number]) == 0)
            return json_integer((json_int_t)number);
    if (isdigit((unsigned char)*text))
        return parse_integer(text, error);
    error_set(error, ERR_USAGE, "expected a signal's name, such as TERM, or its number in Linux");
    return NULL;
}

/* A VM whose jobs cannot be listed gets a warning, and does not fail the whole listing. */
static json_t *all_jobs_get(struct client *client, struct error *error)
{
    struct call call = {"GET", path_of("/v1/vms"), .query = json_pack("{ss}", "state", "running")};
    json_t *reply = client_call(client, &call, error), *vms = json_object_get(reply, "vms");
    json_t *all = reply ? json_array() : NULL, *query = json_pack("{si}", "wait", LISTING_WAIT_S);
    for (size_t i = 0; i < json_array_size(vms); i++) {
        const char *name = text_member(json_array_get(vms, i), "name", "");
        json_t *jobs = jobs_get(client, name, query, error);
        if (!jobs && error->code != ERR_VM_NOT_FOUND)
            fprintf(stderr, "berth: the jobs of VM %s are left out (%s)\n", name,
                    error_code_name(error->code));
        json_array_extend(all, jobs);
        json_decref(jobs);
    }
    json_decref(query);
    json_decref(call.query);
    json_decref(reply);
    return all;
}

static json_t *row_of(json_t *job)
{
    json_t *row = json_copy(job), *words = json_object_get(job, "command");
    char command[SHOWN_COMMAND_LENGTH + 1] = "";
    for (size_t i = 0, used = 0; i < json_array_size(words) && used < SHOWN_COMMAND_LENGTH; i++)
        used += (size_t)snprintf(command + used, sizeof command - used, "%s%s", i ? " " : "",
                                 item_text(words, i));
    json_object_set_new(row, "command", text_from(command));
    json_object_set_new(
        row, "name", json_sprintf("%s/%s", text_member(job, "vm", ""), text_member(job, "id", "")));
    return row;
}

bool run_job_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"JOB", "name", NULL},        {"STATE", "state", NULL},     {"EXIT", "exit_code", NULL},
        {"STARTED", "started", NULL}, {"COMMAND", "command", NULL}, {0},
    };
    const char *vm = invocation->operands[0];
    json_t *jobs = vm ? jobs_get(invocation->client, vm, NULL, error)
                      : all_jobs_get(invocation->client, error);
    if (!jobs)
        return false;
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(rows, row_of(json_array_get(jobs, i)));
    invocation_print_list(invocation, invocation->wants_json ? jobs : rows, rows, columns);
    json_decref(rows);
    json_decref(jobs);
    return true;
}
