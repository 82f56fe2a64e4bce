/* What parsing a JSON text would take. Three bytes such as "{}," become a few hundred in memory, so
 * the text's size alone is no bound. */
#pragma once

#include <stddef.h>

struct json_cost {
    unsigned depth; /* the parser recurses this far */
    size_t nodes;   /* bytes for the values and members, at most, without the strings' text */
};

/* The text need not be valid. */
struct json_cost json_cost_of(const char *text, size_t size);
