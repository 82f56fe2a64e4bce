/* Finds the fewest fallbacks with which an engine passes the trial. */
#pragma once

#include "daemon/service/service.h"

/* Returns a verdict:
 *   fallbacks    for each that is needed: {name, effect, reason}
 *   failure      why the engine is not to be used; absent if it may be
 *   retry_after  seconds, if a busy or slow host may be the cause of this verdict */
json_t *search_run(struct service *service, const char *engine);

/* The verdict's fallbacks, as a set. */
unsigned verdict_fallbacks(json_t *verdict);
