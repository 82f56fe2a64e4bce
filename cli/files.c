/* Flags whose value is what a file holds. The service says whether that will do. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

enum { FILE_LIMIT = 256 << 10 };

json_t *parse_file_base64(const char *text, struct error *error)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size, used = 0;
    uint8_t *bytes = (uint8_t *)file_load(text, FILE_LIMIT, &size, error);
    char *encoded = bytes ? malloc(size / 3 * 4 + 4) : NULL;
    for (size_t at = 0; encoded && at < size; at += 3) {
        size_t count = size - at < 3 ? size - at : 3;
        uint8_t group[3] = {0};
        memcpy(group, bytes + at, count);
        uint32_t bits = group[0] << 16 | group[1] << 8 | group[2];
        for (size_t i = 0; i < 4; i++)
            encoded[used++] = i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=';
    }
    json_t *value = encoded ? json_stringn(encoded, used) : NULL;
    if (bytes && !value)
        error_set(error, "out_of_resources", "out of memory");
    free(encoded);
    free(bytes);
    return value;
}

json_t *parse_key_file(const char *text, struct error *error)
{
    size_t size;
    char *keys = file_load(text, FILE_LIMIT, &size, error);
    json_t *value = keys && strlen(keys) == size ? json_string(keys) : NULL;
    if (keys && !value)
        error_set(error, "usage", "%s is not text in UTF-8; UTF-16 has to be saved again", text);
    free(keys);
    return value;
}
