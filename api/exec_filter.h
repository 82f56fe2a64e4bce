/* Watches an exec stream on its way through the service, so that it always ends with a last frame:
 * the guest's own, or an AGENT_ERROR that says what happened to the VM. The command is killed if
 * its client hangs up, but survives a restart of the service. */
#pragma once

#include "api/http/request.h"

#define EXEC_PROTOCOL "berth-exec"

/* Replies by joining the connection to `stream`, which is consumed. `has_started` says that the
 * service has sent the request, and the client will not. */
bool exec_filter_tunnel(struct request *request, uv_file stream, bool has_started,
                        struct error *error);
