/* Bytes of unknown origin, made fit for JSON. */
#pragma once

#include <jansson.h>

/* A string in which U+FFFD stands for each byte that is not UTF-8. */
json_t *text_from_bytes(const char *bytes, size_t size);
json_t *text_from(const char *string);

/* A member's text, or `fallback` if the object lacks it or it is no string. */
const char *text_member(const json_t *object, const char *key, const char *fallback);
