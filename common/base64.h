/* Binary data in requests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns the text, for free(), or NULL if memory has run out. */
char *base64_encode(const void *bytes, size_t size);

/* `bytes` needs room for the length of the text. Line breaks are ignored. */
bool base64_decode(const char *text, void *bytes, size_t *size);
