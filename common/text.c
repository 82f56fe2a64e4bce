#include "common/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The length of the UTF-8 sequence at `bytes`, or 0 if there is none. */
static size_t sequence_length(const uint8_t *bytes, size_t size)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size)
        return 0;
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[length] || point > 0x10ffff || is_surrogate ? 0 : length;
}

json_t *text_from_bytes(const char *bytes, size_t size)
{
    static const char replacement[3] = "\xef\xbf\xbd";
    char *clean = malloc(size * sizeof replacement + 1);
    if (!clean)
        return NULL;
    size_t used = 0;
    for (size_t at = 0; at < size;) {
        size_t length = sequence_length((const uint8_t *)bytes + at, size - at);
        size_t copied = length ? length : sizeof replacement;
        memcpy(clean + used, length ? bytes + at : replacement, copied);
        used += copied;
        at += length ? length : 1;
    }
    json_t *text = json_stringn_nocheck(clean, used);
    free(clean);
    return text;
}

json_t *text_from(const char *string)
{
    return text_from_bytes(string, strlen(string));
}

const char *text_member(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}
