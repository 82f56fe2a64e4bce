/* `berth run`. */
#include <string.h>

#include "cli/artifacts.h"
#include "cli/drain.h"
#include "cli/run_copies.h"
#include "cli/standalone.h"
#include "common/members.h"
#include "common/text.h"

static struct drain drain;

/* Sets `resume->job` to the guest's latest running job, or leaves it empty. */
static bool running_job_find(struct client *client, const char *vm, struct resume_point *resume,
                             struct error *error)
{
    struct call call = {"GET", .path = client_path("vms", vm, "jobs")};
    json_t *reply = client_call(client, &call, error), *jobs = json_object_get(reply, "jobs");
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *job = json_array_get(jobs, i);
        if (!strcmp(text_member(job, "state", ""), "running"))
            snprintf(resume->job.text, sizeof resume->job.text, "%s", text_member(job, "id", ""));
    }
    json_decref(reply);
    return reply || error->code == ERR_AGENT_TOO_OLD;
}

/* A VM from a registry may already run a job, which is followed in place of a new command. */
static bool job_find(const struct invocation *invocation, const char *vm,
                     struct resume_point *resume, struct error *error)
{
    if (drain.has_vm)
        return drain_find_job(invocation->client, vm, resume, error);
    bool has_command = (invocation->rest && *invocation->rest) ||
                       json_object_get(invocation->options, "entrypoint");
    if (has_command || !json_object_get(invocation->settings, "source"))
        return true;
    return running_job_find(invocation->client, vm, resume, error);
}

static bool job_follow(struct invocation *invocation, const char *vm, struct resume_point *resume,
                       struct error *error)
{
    if (member_is_on(invocation->options, "detach")) {
        printf("%s/%s\n", vm, resume->job.text);
        invocation->exit_code = 0;
        return true;
    }
    struct session_options session = {
        vm, resume->job.text, .join_flags = AGENT_JOIN_OUTPUT | AGENT_JOIN_WAIT | AGENT_JOIN_INPUT,
        .position = resume->position, .saved_at = drain.location ? resume : NULL};
    return session_run(invocation, &session, error);
}

/* Pushes the VM if a drain has saved it. Otherwise the command has ended, and its outputs are
 * copied. */
static bool results_keep(struct invocation *invocation, const char *vm,
                         const struct resume_point *resume, struct error *error)
{
    if (resume->is_saved)
        return drain_push(&drain, invocation->client, vm, resume, error);
    if (!run_copy_outputs(invocation, vm, error))
        return false;
    return drain_retract(&drain, invocation->client, error);
}

static bool command_run(struct invocation *invocation, const char *vm, struct error *error)
{
    static struct resume_point resume; /* the session's threads may outlast this call */
    if (!job_find(invocation, vm, &resume, error))
        return false;
    if (!drain.has_vm && !run_copy_inputs(invocation, vm, error))
        return false;
    bool ok = *resume.job.text ? job_follow(invocation, vm, &resume, error)
                               : exec_in_vm(invocation, vm, AGENT_PROGRAM_ENTRYPOINT,
                                            drain.location ? &resume : NULL, error);
    if (!ok && error->code != ERR_TIMED_OUT)
        return false;
    if (results_keep(invocation, vm, &resume, error))
        return ok;
    invocation->exit_code = EXIT_NOT_RUN;
    return false;
}

/* Sets `source` in the settings if the operand is a VM in a registry, and otherwise `image`. */
static bool source_provide(struct invocation *invocation, struct error *error)
{
    const char *reference = artifact_reference(invocation->operands[0]);
    bool is_vm = false;
    json_t *location = reference ? artifact_location(invocation->client, reference, error) : NULL;
    if (reference &&
        (!location || !artifact_inspect(invocation->client, location, &is_vm, error))) {
        json_decref(location);
        return false;
    }
    if (is_vm)
        return json_object_update_new(invocation->settings,
                                      json_pack("{so sb}", "source", location, "copy", true)) == 0;
    json_decref(location);
    invocation->operands[0] = reference ?: invocation->operands[0];
    if (invocation->client->is_standalone)
        standalone_choose_size(invocation->settings);
    return image_provide(invocation, error);
}

static bool vm_run(struct invocation *invocation, struct error *error)
{
    if (!drain_open(&drain, invocation, error))
        return false;
    if (!drain.has_vm && !source_provide(invocation, error))
        return false;
    /* A pulled VM publishes only what --publish asks for: its old ports may be taken here. */
    if (json_object_get(invocation->settings, "source"))
        member_array(invocation->settings, "publish");
    return run_in_new_vm(invocation, command_run, error);
}

bool run_run(struct invocation *invocation, struct error *error)
{
    json_t *options = invocation->options;
    invocation->exit_code = EXIT_NOT_RUN;
    if (member_is_on(options, "detach") && member_is_on(options, "rm"))
        return error_set(error, ERR_USAGE,
                         "a detached job's VM keeps its output and exit code, so it stays until "
                         "`berth rm --force` or --ttl; leave --rm out");
    if (member_is_on(options, "detach") && json_object_get(options, "copy_out"))
        return error_set(error, ERR_USAGE, "with --detach, use `berth cp` after `berth job wait`");
    if (!run_copies_prepare(invocation, error))
        return false;
    if (!member_is_on(options, "standalone"))
        return vm_run(invocation, error);
    struct standalone standalone;
    if (!standalone_begin(&standalone, invocation, error))
        return false;
    bool ok = vm_run(invocation, error);
    standalone_end(&standalone, invocation->client);
    return ok;
}
