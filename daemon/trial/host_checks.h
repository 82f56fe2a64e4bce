/* The self-test's part that needs no guest. */
#pragma once

#include "daemon/service/service.h"

/* An object with "checks", and "oversleep_ns". */
json_t *host_checks_run(struct service *service);

/* As the self-test lists a guest or a check. `failure` is NULL for one that passed. */
json_t *check_result(const char *name, const char *failure);
