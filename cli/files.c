/* Flags whose value is what a file holds. The service says whether that will do. */
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

enum { FILE_LIMIT = 256 << 10 };

json_t *parse_file_base64(const char *text, struct error *error)
{
    size_t size;
    uint8_t *bytes = (uint8_t *)file_load(text, FILE_LIMIT, &size, error);
    uint8_t *encoded = bytes ? malloc(size / 3 * 4 + 5) : NULL;
    if (encoded)
        EVP_EncodeBlock(encoded, bytes, (int)size);
    json_t *value = json_string((const char *)encoded);
    if (bytes && !value)
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    free(encoded);
    free(bytes);
    return value;
}

json_t *parse_text_file(const char *text, struct error *error)
{
    size_t size;
    char *keys = file_load(text, FILE_LIMIT, &size, error);
    json_t *value = keys && strlen(keys) == size ? json_string(keys) : NULL;
    if (keys && !value)
        error_set(error, ERR_USAGE, "%s is not text in UTF-8; UTF-16 has to be saved again", text);
    free(keys);
    return value;
}

json_t *parse_line_file(const char *text, struct error *error)
{
    json_t *whole = parse_text_file(text, error);
    if (!whole)
        return NULL;
    const char *line = json_string_value(whole);
    line += strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; /* a byte-order mark */
    json_t *value = json_stringn(line, strcspn(line, "\r\n"));
    json_decref(whole);
    return value;
}
