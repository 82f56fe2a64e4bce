/* The host's GPUs. A helper process looks for them, so that no driver runs in the daemon. */
#pragma once

#include "daemon/service/service.h"

#define GPUS_ROLE "--list-gpus"

/* The helper: prints the members below as one line of JSON. */
int gpus_main(void);

/* An object with "gpus", and "gpu_problem" if `--gpu` would fail. */
json_t *gpus_describe(struct service *service);
