/* A JSON document as the body of a reply, in constant memory. */
#pragma once

#include <jansson.h>
#include <microhttpd.h>

/* Consumes `json`, which nobody may change afterwards. NULL if memory or threads have run out. */
struct MHD_Response *json_response_create(json_t *json);
