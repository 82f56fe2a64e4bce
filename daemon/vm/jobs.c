#include "daemon/vm/jobs.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/poll.h"

enum { LISTED_JOBS_MAX = 4096, RELEASE_TIMEOUT_S = 600, PAUSE_POLL_MS = 100, QUERY_TIMEOUT_S = 5 };

static bool session_open(struct agent_session *session, struct vm *vm, int64_t wait_s,
                         struct caller *caller, struct error *error)
{
    agent_session_init(session, vm, vm_open_agent(vm, wait_s, caller, error), caller);
    if (session->client.stream < 0)
        return false;
    return vm->agent_version >= AGENT_VERSION_WITH_JOBS ||
           error_set(error, ERR_AGENT_TOO_OLD,
                     "the agent in VM %s is too old to keep jobs; build or pull its image again",
                     vm->name);
}

static void outcome_add(json_t *job, uint32_t exit_code, uint32_t signal, bool has_timed_out)
{
    json_object_update_new(job, json_pack("{ss si so* sb}", "state", "exited", "exit_code",
                                          (int)(exit_code & 0xff), "signal",
                                          signal ? json_integer(signal % 128) : NULL, "timed_out",
                                          has_timed_out));
}

/* Describes the job in the latest frame, or returns NULL if that is not a job's status. */
static json_t *status_describe(const struct vm *vm, const struct agent_client *client)
{
    size_t start = AGENT_STATUS_FIELD_COUNT * sizeof(uint32_t);
    const char *id = (const char *)client->payload + start;
    if (client->type != AGENT_STATUS || client->size <= start || client->size > AGENT_STATUS_MAX ||
        !agent_job_id_is_valid(id))
        return NULL;
    json_t *command = json_array();
    for (const char *word = id + strlen(id) + 1;
         word < (const char *)client->payload + client->size; word += strlen(word) + 1)
        json_array_append_new(command, text_from(word));
    int64_t started = (int64_t)(agent_status_wide(client, AGENT_STATUS_STARTED) / NS_PER_S);
    json_t *job = json_pack("{ss ss ss so so sb sb}", "id", id, "vm", vm->name, "state", "running",
                            "command", command, "started", time_text_at(started), "terminal",
                            agent_status_number(client, AGENT_STATUS_TERMINAL) != 0, "detached",
                            agent_status_number(client, AGENT_STATUS_DETACHED) != 0);
    if (agent_status_number(client, AGENT_STATUS_ENDED))
        outcome_add(job, agent_status_number(client, AGENT_STATUS_EXIT_CODE),
                    agent_status_number(client, AGENT_STATUS_SIGNAL),
                    agent_status_number(client, AGENT_STATUS_TIMED_OUT));
    return job;
}

/* Reads a stream to its end, and closes it. `ok` says whether the request was sent. */
static json_t *job_receive(struct agent_session *session, bool ok, uint64_t deadline,
                           struct error *error)
{
    struct agent_client *client = &session->client;
    json_t *job = NULL;
    while (ok && !client->has_ended && (ok = agent_step(client, error))) {
        job = job ? job : status_describe(session->watch.vm, client);
        if (deadline_has_passed(deadline))
            ok = error_set(error, ERR_TIMED_OUT, "the job has not ended in time");
    }
    if (!ok && client->stream >= 0)
        agent_session_explain(session, error);
    else if (ok && !job)
        ok = error_set(error, ERR_AGENT_LOST, "the guest's agent did not describe the job");
    file_close(client->stream);
    if (!ok)
        json_decref(job);
    return ok ? job : NULL;
}

json_t *vm_start_job(struct vm *vm, const struct agent_request *request, int64_t wait_s,
                     struct caller *caller, struct error *error)
{
    struct agent_session session = {0};
    struct job_id id = job_id_new();
    struct agent_request detached = *request;
    detached.job = id.text;
    bool ok = session_open(&session, vm, wait_s, caller, error);
    return job_receive(&session, ok && agent_start(&session.client, &detached, error), 0, error);
}

struct listed_job {
    uint64_t started_ns;
    json_t *description;
};

static int oldest_first(const void *one, const void *other)
{
    uint64_t a = ((const struct listed_job *)one)->started_ns;
    uint64_t b = ((const struct listed_job *)other)->started_ns;
    return (a > b) - (a < b);
}

json_t *vm_list_jobs(struct vm *vm, int64_t wait_s, struct caller *caller, struct error *error)
{
    struct agent_session session = {0};
    struct agent_client *client = &session.client;
    struct listed_job listed[LISTED_JOBS_MAX];
    size_t count = 0;
    bool ok = session_open(&session, vm, wait_s, caller, error);
    ok = ok && agent_send(client, AGENT_LIST, NULL, 0, error);
    ok = ok && agent_send(client, AGENT_START, NULL, 0, error);
    while (ok && !client->has_ended && count < LISTED_JOBS_MAX &&
           (ok = agent_step(client, error))) {
        json_t *job = status_describe(vm, client);
        if (job)
            listed[count++] =
                (struct listed_job){agent_status_wide(client, AGENT_STATUS_STARTED), job};
    }
    if (!ok && client->stream >= 0)
        agent_session_explain(&session, error);
    file_close(client->stream);
    qsort(listed, count, sizeof *listed, oldest_first);
    json_t *jobs = ok ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(jobs, listed[i].description);
    return jobs;
}

static bool unfinished_jobs_ask(struct vm *vm, struct agent_client *client, struct error *error)
{
    json_t *forwards = json_object_get(record_settings(vm->record), "publish");
    uint8_t ports[MACHINE_MAX_FORWARDS][sizeof(uint32_t)];
    size_t count = 0;
    for (; count < json_array_size(forwards) && count < MACHINE_MAX_FORWARDS; count++)
        agent_number_store(ports[count],
                           (uint32_t)member_number(json_array_get(forwards, count), "guest_port"));
    return agent_send(client, AGENT_LIST, ports, count * sizeof *ports, error) &&
           agent_send(client, AGENT_START, NULL, 0, error);
}

bool vm_find_unfinished_job(struct vm *vm, bool *is_found, struct error *error)
{
    struct agent_session session = {0};
    struct agent_client *client = &session.client;
    uint64_t deadline = deadline_after(QUERY_TIMEOUT_S);
    *is_found = false;
    uv_file stream = vm_try_agent_unprepared(vm, deadline, error);
    if (stream < 0)
        return false;
    if (vm->agent_version < AGENT_VERSION_WITH_JOBS) {
        file_close(stream);
        return true;
    }
    agent_session_init(&session, vm, stream, NULL);
    agent_watch_set_timeout(&session.watch, QUERY_TIMEOUT_S * 1000);
    bool ok = unfinished_jobs_ask(vm, client, error);
    while (ok && !client->has_ended && !*is_found && (ok = agent_step(client, error)))
        *is_found =
            deadline_has_passed(deadline) ||
            (client->type == AGENT_STATUS && !agent_status_number(client, AGENT_STATUS_ENDED));
    file_close(client->stream);
    return ok;
}

struct joining {
    struct agent_session session; /* first, for its callback */
    uint64_t deadline;
};

static bool joining_check(struct agent_client *client, struct error *error)
{
    struct joining *joining = (struct joining *)client;
    if (deadline_has_passed(joining->deadline))
        return error_set(error, ERR_TIMED_OUT, "the job has not ended in time");
    return agent_watch_check(&joining->session.watch, error);
}

static json_t *job_not_found(const struct vm *vm, const char *id, struct error *error)
{
    error_set(error, ERR_JOB_NOT_FOUND, "VM %s has no job %s; `berth job ls %s` lists them",
              vm->name, id, vm->name);
    return NULL;
}

json_t *vm_join_job(struct vm *vm, const struct job_call *call, struct caller *caller,
                    struct error *error)
{
    if (!agent_job_id_is_valid(call->id))
        return job_not_found(vm, call->id, error);
    struct joining joining = {.deadline = deadline_after(call->timeout_s)};
    struct agent_client *client = &joining.session.client;
    bool ok = session_open(&joining.session, vm, call->wait_s, caller, error);
    client->check = joining_check;
    client->output = call->output;
    client->context = call->context;
    ok = ok && agent_join(client, call->id, call->flags, call->signal, 0, error);
    json_t *job = job_receive(&joining.session, ok, joining.deadline, error);
    if (!job && error->code == ERR_EXEC_FAILED && client->exit_code == AGENT_EXIT_NOT_FOUND)
        return job_not_found(vm, call->id, error);
    if (job && call->flags & AGENT_JOIN_WAIT)
        outcome_add(job, client->exit_code, client->signal, client->has_timed_out);
    return job;
}

struct release {
    struct vm *vm;
    struct vm_boot boot;
    struct job_id id;
};

static bool release_send(const struct release *release, struct error *error)
{
    struct agent_session session = {0};
    uv_file stream = vm_try_agent_unprepared(release->vm, deadline_after(RELEASE_TIMEOUT_S), error);
    if (stream < 0)
        return false;
    agent_session_init(&session, release->vm, stream, NULL);
    agent_watch_set_timeout(&session.watch, RELEASE_TIMEOUT_S * 1000);
    bool ok = agent_join(&session.client, release->id.text, AGENT_JOIN_RELEASE, 0, 0, error) &&
              agent_step(&session.client, error);
    file_close(stream);
    return ok || error->code == ERR_EXEC_FAILED; /* the job has gone already */
}

static void release_run(void *argument)
{
    struct release *release = argument;
    struct vm *vm = release->vm;
    struct error error;
    while (vm_current_state(vm) & VM_LIVE && vm_boot_is_current(vm, release->boot) &&
           !release_send(release, &error)) {
        if (error.code != ERR_WRONG_STATE && vm_current_state(vm) == VM_RUNNING) {
            error_log(&error, "cannot end a command whose client has gone");
            break;
        }
        uv_sleep(PAUSE_POLL_MS);
    }
    vm_release(vm);
    free(release);
}

static void release_start(void *argument)
{
    struct release *release = argument;
    struct vm *vm = release->vm;
    service_lock(vm->service);
    bool has_thread = vm_detach(vm, release_run, release);
    service_unlock(vm->service);
    if (!has_thread)
        free(release);
}

void vm_release_job(struct vm *vm, struct vm_boot boot, const char *id)
{
    struct release *release = malloc(sizeof *release);
    if (!release)
        return;
    *release = (struct release){vm, boot, .id = {""}};
    snprintf(release->id.text, sizeof release->id.text, "%s", id);
    service_call(vm->service, release_start, release);
}
