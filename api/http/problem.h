/* Errors as RFC 9457 problem documents. */
#pragma once

#include <jansson.h>

#include "common/error.h"

#define TYPE_PROBLEM "application/problem+json"

/* The document's "status" follows from the error's code. */
json_t *problem_create(const struct error *error);
