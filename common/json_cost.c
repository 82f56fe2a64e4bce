#include "common/json_cost.h"

#include <stdbool.h>

/* Jansson's allocations on a 64-bit host, rounded up. A key or a value follows each of `{[,:`. */
enum { OBJECT_COST = 224, ARRAY_COST = 128, MEMBER_COST = 32, VALUE_COST = 96 };

struct json_cost json_cost_of(const char *text, size_t size)
{
    struct json_cost cost = {.nodes = VALUE_COST};
    unsigned depth = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < size; i++) {
        char next = text[i];
        if (is_quoted) {
            i += next == '\\';
            is_quoted = next != '"';
        } else if (next == '"') {
            is_quoted = true;
        } else if (next == '{' || next == '[') {
            cost.nodes += (next == '{' ? OBJECT_COST : ARRAY_COST) + VALUE_COST;
            if (++depth > cost.depth)
                cost.depth = depth;
        } else if (next == '}' || next == ']') {
            depth -= depth > 0;
        } else if (next == ',') {
            cost.nodes += VALUE_COST;
        } else if (next == ':') {
            cost.nodes += MEMBER_COST + VALUE_COST;
        }
    }
    return cost;
}
