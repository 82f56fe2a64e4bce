/* Binary data in requests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `bytes` needs room for the length of the text. Line breaks are let pass. */
bool base64_decode(const char *text, void *bytes, size_t *size);
