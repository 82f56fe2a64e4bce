/* Amounts as people write them, such as "512M" or "1.5GiB", and "90s" or "1h30m". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool size_parse(const char *text, int64_t *bytes);
bool duration_parse(const char *text, int64_t *seconds);
