/* What the trial found of the host's hypervisor. It is stored, and kept until the host or Berth
 * changes. A verdict that a busy host may have caused expires after a while, and is not stored. */
#pragma once

#include "daemon/service/service.h"
#include "vmm/engine.h"

/* The engine that needs a trial, or NULL. The last engine has nothing to fall back on. */
const struct engine_ops *verdict_engine(void);

/* As in daemon/trial/search.h, with `time` and `host`; never change one. It runs the trial if there
 * is no verdict or `renews` is set, or waits for another thread that does. */
json_t *verdict_get(struct service *service, bool renews);

/* The one in force, or NULL. Starts nothing. */
json_t *verdict_peek(struct service *service);
