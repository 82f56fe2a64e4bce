/* `berth run`. */
#include "cli/command.h"

bool run_job(struct invocation *invocation, struct error *error)
{
    invocation->exit_code = EXIT_NOT_RUN;
    if (!image_provide(invocation, error))
        return false;
    return job_run(invocation, NULL, error);
}
