#include "daemon/images/checksum.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "host/files.h"

enum { SHA256_DIGITS = 64, SHA512_DIGITS = 128, CHUNK = 64 << 10 };

#define SEPARATORS " \t\r\n*()=\xef\xbb\xbf"

static bool digits_take(const char *text, size_t length, struct checksum *checksum)
{
    if ((length != SHA256_DIGITS && length != SHA512_DIGITS) ||
        strspn(text, "0123456789abcdefABCDEF") != length)
        return false;
    *checksum = (struct checksum){0};
    for (size_t i = 0; i < length; i++)
        checksum->text[i] = (char)tolower((unsigned char)text[i]);
    return true;
}

bool checksum_parse(const char *text, struct checksum *checksum)
{
    const char *colon = strchr(text, ':'), *digits = colon ? colon + 1 : text;
    size_t length = strlen(digits);
    const char *prefix = length == SHA256_DIGITS ? "sha256:" : "sha512:";
    return (!colon || strncasecmp(text, prefix, strlen(prefix)) == 0) &&
           digits_take(digits, length, checksum);
}

/* The name stands in the line as a whole word, perhaps after a folder. */
static bool line_names(const char *line, const char *end, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = line + 1; at + length <= end; at++)
        if (strchr(" \t*(/", at[-1]) && memcmp(at, name, length) == 0 &&
            strchr(" \r\n)", at[length]))
            return true;
    return false;
}

bool checksum_find(const char *list, const char *name, struct checksum *checksum)
{
    list += strspn(list, SEPARATORS);
    size_t first = strcspn(list, SEPARATORS);
    if (!list[first + strspn(list + first, SEPARATORS)])
        return digits_take(list, first, checksum);
    for (const char *line = list, *end; *line; line = end + (*end != 0)) {
        end = line + strcspn(line, "\n");
        if (!line_names(line, end, name))
            continue;
        for (const char *word = line; word < end; word += strspn(word, SEPARATORS)) {
            size_t length = strcspn(word, SEPARATORS);
            if (digits_take(word, length, checksum))
                return true;
            word += length;
        }
    }
    return false;
}

bool checksum_verify(uv_file file, const struct checksum *expected, struct error *error)
{
    bool is_short = strlen(expected->text) == SHA256_DIGITS;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    int64_t count =
        context && EVP_DigestInit(context, is_short ? EVP_sha256() : EVP_sha512()) ? 1 : UV_ENOMEM;
    for (int64_t offset = 0; count > 0; offset += count) {
        uint8_t chunk[CHUNK];
        count = file_read(file, chunk, sizeof chunk, offset);
        if (count > 0)
            EVP_DigestUpdate(context, chunk, count);
    }
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (count == 0)
        EVP_DigestFinal(context, digest, &size);
    EVP_MD_CTX_free(context);
    struct checksum actual = {0};
    for (unsigned i = 0; i < size; i++)
        snprintf(actual.text + 2 * i, 3, "%02x", digest[i]);
    return file_check(count, "read", "the download", error) &&
           (strcmp(actual.text, expected->text) == 0 ||
            error_set(error, ERR_CHECKSUM_MISMATCH, "its checksum is %s instead of %s", actual.text,
                      expected->text));
}
