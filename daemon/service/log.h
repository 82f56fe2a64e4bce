/* Logs in the state folder. One that outgrows the setting log_size moves on to NAME.1, and so on up
 * to NAME.3. */
#pragma once

#include "daemon/service/service.h"

/* Where `berth` sends the standard error of a daemon that it starts, and so of its workers. */
#define LOG_OF_DAEMON "berthd.log"

/* Writers may keep the file open, if they append. */
void log_bound(const struct service *service, const char *name);

/* One line of JSON. Callers must not overlap. A failure is reported on standard error. */
void log_append(const struct service *service, const char *name, json_t *entry);
