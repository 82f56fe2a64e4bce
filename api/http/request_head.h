/* The little HTTP that the front end speaks: it finds a request's token, or refuses it. */
#pragma once

#include "api/http/tokens.h"

#define BEARER_CHALLENGE "Bearer realm=\"berth\""

enum { REQUEST_HEAD_LIMIT = 32 << 10 };

struct request_head {
    size_t line_start, scanned;
    char secret[TOKEN_SECRET_SIZE + 1]; /* a spare byte keeps a longer token from matching */
};

/* `bytes` is all that has arrived. Returns true once the headers have ended. */
bool request_head_read(struct request_head *head, const char *bytes, size_t size);

/* The token in an Authorization header's value, or "". */
const char *request_head_bearer(const char *authorization);

bool request_head_too_large(struct error *error); /* returns false */

/* A whole HTTP reply, as a string. */
json_t *request_head_refusal(const struct error *error);
