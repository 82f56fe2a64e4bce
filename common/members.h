/* Accessors for the members of JSON objects. text_member() is in common/text.h. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

int64_t member_number(const json_t *object, const char *key); /* 0 when unset */
bool member_is_on(const json_t *object, const char *key);

/* The object or array `key`, which is added if it is missing. */
json_t *member_object(json_t *object, const char *key);
json_t *member_array(json_t *object, const char *key);

/* Sets `key` to a deep copy of what `from` has, or removes it. */
void member_copy(json_t *to, json_t *from, const char *key);

/* The text at `index`, or "". */
const char *item_text(json_t *array, size_t index);
