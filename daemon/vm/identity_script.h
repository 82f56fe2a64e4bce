/* Runs guest/seed/identity.sh in a guest. identity.h decides when. */
#pragma once

#include "daemon/vm/vm.h"

enum { IDENTITY_SCRIPT_TIMEOUT_S = 120 };

enum identity_occasion {
    OCCASION_COPY,
    OCCASION_BOOT,
    OCCASION_ADOPTION, /* a new daemon has found the guest running, and it may just have booted */
};

/* Consumes `stream`, and returns as vm_run_command() does. A guest without a shell fails with
 * ERR_NO_AGENT. */
int identity_script_run(struct vm *vm, uv_file stream, enum identity_occasion occasion,
                        struct error *error);
