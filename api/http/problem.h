/* Errors as RFC 9457 problem documents. */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define TYPE_PROBLEM "application/problem+json"

/* A `status` of 0 is that of the error's code. */
json_t *problem_create(const struct error *error, unsigned status);
