/* What `berth doctor` shows, and what it gathers for a report of a fault. */
#pragma once

#include "daemon/service/service.h"

json_t *host_report_describe(struct service *service);

/* Runs the self-test. Whatever fails, there is a bundle. It holds nothing of any VM's, no setting
 * but those that it names, and no log. */
json_t *host_report_bundle(struct service *service);
