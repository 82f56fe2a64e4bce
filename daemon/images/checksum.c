#include "daemon/images/checksum.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "daemon/images/meter.h"
#include "host/files.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, SHA512_DIGITS = 128, CHUNK = 64 << 10 };

#define SEPARATORS " \t\r\n*()=\xef\xbb\xbf"

#define HEXADECIMAL "0123456789abcdefABCDEF"

static struct checksum checksum_lower(const char *text, size_t length)
{
    struct checksum checksum = {0};
    for (size_t i = 0; i < length; i++)
        checksum.text[i] = (char)tolower((unsigned char)text[i]);
    return checksum;
}

static bool digits_take(const char *text, size_t length, struct checksum *checksum)
{
    if ((length != SHA256_DIGITS && length != SHA512_DIGITS) || strspn(text, HEXADECIMAL) != length)
        return false;
    *checksum = checksum_lower(text, length);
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

/* A line is "SHA1 (NAME) = HEX", with or without the spaces. */
bool checksum_find_in_manifest(const char *list, const char *name, struct checksum *checksum)
{
    for (const char *at = list; (at = strchr(at, '(')); at += strcspn(at, "\n")) {
        if (strncmp(++at, name, strlen(name)) != 0 || at[strlen(name)] != ')')
            continue;
        const char *digits = at + strlen(name) + strspn(at + strlen(name), ") =");
        size_t length = strspn(digits, HEXADECIMAL);
        *checksum = checksum_lower(digits, length == SHA1_DIGITS ? length : 0);
        if (*checksum->text || digits_take(digits, length, checksum))
            return true;
    }
    return false;
}

static struct checksum checksum_from(const uint8_t *digest, unsigned size)
{
    struct checksum checksum = {0};
    for (unsigned i = 0; i < size; i++)
        snprintf(checksum.text + 2 * i, 3, "%02x", digest[i]);
    return checksum;
}

struct checksum checksum_of(const void *bytes, size_t size)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_Digest(bytes, size, digest, &length, EVP_sha256(), NULL);
    return checksum_from(digest, length);
}

struct checksum_digest checksum_digest(const struct checksum *checksum)
{
    struct checksum_digest digest;
    snprintf(digest.text, sizeof digest.text, "%s:%s",
             strlen(checksum->text) == SHA256_DIGITS ? "sha256" : "sha512", checksum->text);
    return digest;
}

void hasher_begin(struct hasher *hasher, const struct checksum *expected)
{
    *hasher = (struct hasher){*expected->text ? EVP_MD_CTX_new() : NULL, *expected};
    size_t digits = strlen(expected->text);
    if (hasher->context)
        EVP_DigestInit(hasher->context, digits == SHA1_DIGITS     ? EVP_sha1()
                                        : digits == SHA256_DIGITS ? EVP_sha256()
                                                                  : EVP_sha512());
}

void hasher_add(struct hasher *hasher, const void *bytes, size_t size)
{
    if (hasher->context)
        EVP_DigestUpdate(hasher->context, bytes, size);
}

static struct checksum hasher_end(struct hasher *hasher)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal(hasher->context, digest, &size);
    EVP_MD_CTX_free(hasher->context);
    return checksum_from(digest, size);
}

bool hasher_finish(struct hasher *hasher, struct error *error)
{
    if (!hasher->context)
        return !*hasher->expected.text || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    struct checksum actual = hasher_end(hasher);
    return strcmp(actual.text, hasher->expected.text) == 0 ||
           error_set(error, ERR_CHECKSUM_MISMATCH, "its checksum is %s instead of %s", actual.text,
                     hasher->expected.text);
}

/* The meter may be NULL. */
static bool hasher_add_file(struct hasher *hasher, uv_file file, struct meter *meter,
                            struct error *error)
{
    uint8_t chunk[CHUNK];
    int64_t count;
    for (int64_t offset = 0; (count = file_read(file, chunk, sizeof chunk, offset)) > 0;
         offset += count) {
        hasher_add(hasher, chunk, (size_t)count);
        if (meter && !meter_show(meter, (uint64_t)offset, error))
            return false;
    }
    return file_check(count, "read", "it", error);
}

bool checksum_verify(uv_file file, const struct checksum *expected, struct error *error)
{
    struct hasher hasher;
    hasher_begin(&hasher, expected);
    struct error mismatch;
    bool is_read = hasher_add_file(&hasher, file, NULL, error);
    return hasher_finish(&hasher, is_read ? error : &mismatch) && is_read;
}

bool checksum_of_file(const char *path, struct meter *meter, struct checksum *checksum,
                      struct error *error)
{
    struct hasher hasher = {.context = EVP_MD_CTX_new()};
    if (!hasher.context)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    EVP_DigestInit(hasher.context, EVP_sha256());
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    bool ok = file >= 0 && hasher_add_file(&hasher, file, meter, error);
    file_close(file);
    *checksum = hasher_end(&hasher);
    return ok;
}
