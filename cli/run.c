/* `berth run`. */
#include "cli/command.h"
#include "cli/run_copies.h"
#include "cli/standalone.h"
#include "common/members.h"

static bool command_run(struct invocation *invocation, const char *vm, struct error *error)
{
    if (!run_copy_inputs(invocation, vm, error))
        return false;
    bool ok = exec_in_vm(invocation, vm, AGENT_PROGRAM_ENTRYPOINT, error);
    if (!ok && error->code != ERR_TIMED_OUT)
        return false;
    if (run_copy_artifacts(invocation, vm, error))
        return ok;
    invocation->exit_code = EXIT_NOT_RUN;
    return false;
}

static bool vm_run(struct invocation *invocation, struct error *error)
{
    if (invocation->client->is_standalone)
        standalone_choose_size(invocation->settings);
    return image_provide(invocation, error) && run_in_new_vm(invocation, command_run, error);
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
