/* The host's GPUs. A worker looks for them, so that no driver runs in the daemon and the list holds
 * just what a VM could reach. */
#pragma once

#include "daemon/service/service.h"

/* An object with "gpus", and "gpu_problem" if `--gpu` would fail. */
json_t *gpus_describe(struct service *service);
