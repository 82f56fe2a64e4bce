#include "common/reference.h"

#include <ctype.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFICIAL_IMAGES "library/"

enum { READABLE_NAME_LENGTH = 54 };

static bool consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

bool digest_is_valid(const char *text)
{
    size_t digits = !strncmp(text, "sha256:", 7) ? 64 : !strncmp(text, "sha512:", 7) ? 128 : 0;
    return digits && strlen(text + 7) == digits && consists_of(text + 7, DIGITS "abcdef");
}

/* The length of the first part if that is a host, or 0. */
static size_t registry_length(const char *text)
{
    size_t length = strcspn(text, "/");
    bool is_host = strcspn(text, ".:") < length || !strncmp(text, "localhost/", length + 1);
    return text[length] && is_host ? length : 0;
}

bool reference_is_explicit(const char *text)
{
    bool may_be_one = (isalnum((unsigned char)*text) || *text == '[') && !strchr(text, '\\') &&
                      !strstr(text, ":/");
    return may_be_one && (strpbrk(text, ":@") || registry_length(text));
}

static bool registry_is_valid(const char *registry)
{
    size_t host = strspn(registry, LOWER_CASE DIGITS ".-");
    if (*registry == '[') {
        host = 2 + strspn(registry + 1, DIGITS "abcdef:");
        if (registry[host - 1] != ']')
            return false;
    }
    return host &&
           (!registry[host] || (registry[host] == ':' && consists_of(registry + host + 1, DIGITS)));
}

/* Each part starts and ends with a letter or digit, so none can be "..". */
static bool repository_is_valid(const char *repository)
{
    if (!consists_of(repository, LOWER_CASE DIGITS "._-/"))
        return false;
    for (const char *part = repository;; part++) {
        size_t length = strcspn(part, "/");
        if (!length || !isalnum((unsigned char)*part) || !isalnum((unsigned char)part[length - 1]))
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

static bool part_copy(char *part, size_t size, const char *prefix, const char *text, size_t length)
{
    return (size_t)snprintf(part, size, "%s%.*s", prefix, (int)length, text) < size;
}

static const char *registry_take(const char **text, struct reference *reference)
{
    size_t length = registry_length(*text);
    if (!part_copy(reference->registry, sizeof reference->registry, "", *text, length))
        return "its registry is too long";
    for (char *at = reference->registry; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!length || !strcmp(reference->registry, "index.docker.io") ||
        !strcmp(reference->registry, "registry-1.docker.io"))
        snprintf(reference->registry, sizeof reference->registry, REFERENCE_DEFAULT_REGISTRY);
    *text += length + (length != 0);
    return registry_is_valid(reference->registry) ? NULL : "its registry must be HOST or HOST:PORT";
}

/* Returns what is wrong, or NULL. */
static const char *parts_take(const char *text, struct reference *reference)
{
    const char *fault = registry_take(&text, reference);
    if (fault)
        return fault;
    size_t length = strcspn(text, ":@");
    bool is_official =
        !strcmp(reference->registry, REFERENCE_DEFAULT_REGISTRY) && !memchr(text, '/', length);
    if (!part_copy(reference->repository, sizeof reference->repository,
                   is_official ? OFFICIAL_IMAGES : "", text, length) ||
        !repository_is_valid(reference->repository))
        return "its repository must be lower-case letters and digits, joined by . _ - or /";
    text += length;
    length = strcspn(text, "@");
    if (length && (!part_copy(reference->tag, sizeof reference->tag, "", text + 1, length - 1) ||
                   !consists_of(reference->tag, LOWER_CASE UPPER_CASE DIGITS "._-") ||
                   strchr(".-", *reference->tag)))
        return "its tag must be up to 128 letters, digits, dots, dashes and underscores";
    text += length;
    if (*text && !digest_is_valid(text + 1))
        return "its digest must be sha256: and 64 lower-case hexadecimal digits";
    if (*text) {
        snprintf(reference->digest, sizeof reference->digest, "%s", text + 1);
        *reference->tag = '\0';
    } else if (!*reference->tag) {
        snprintf(reference->tag, sizeof reference->tag, "latest");
    }
    return NULL;
}

static void text_compose(struct reference *reference)
{
    const char *repository = reference->repository;
    /* Keep the default registry's name if the repository's first part would be taken for a host. */
    bool is_short =
        !strcmp(reference->registry, REFERENCE_DEFAULT_REGISTRY) && !registry_length(repository);
    size_t official = strlen(OFFICIAL_IMAGES);
    if (is_short && !strncmp(repository, OFFICIAL_IMAGES, official) &&
        !strchr(repository + official, '/'))
        repository += official;
    snprintf(reference->text, sizeof reference->text, "%s%s%s%c%s",
             is_short ? "" : reference->registry, is_short ? "" : "/", repository,
             *reference->digest ? '@' : ':',
             *reference->digest ? reference->digest : reference->tag);
}

/* The readable part leaves out some of the reference, so a hash of the whole keeps names unique. */
static void image_name_compose(struct reference *reference)
{
    const char *leaf = strrchr(reference->repository, '/');
    char readable[sizeof reference->repository + sizeof reference->digest];
    snprintf(readable, sizeof readable, "%s-%s", leaf ? leaf + 1 : reference->repository,
             *reference->tag ? reference->tag : "sha");
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)reference->text, strlen(reference->text), hash);
    snprintf(reference->image_name, sizeof reference->image_name, "%.*s-%02x%02x%02x%02x",
             READABLE_NAME_LENGTH, readable, hash[0], hash[1], hash[2], hash[3]);
}

bool reference_parse(const char *text, struct reference *reference, struct error *error)
{
    *reference = (struct reference){0};
    const char *fault =
        strlen(text) > REFERENCE_LIMIT ? "it is too long" : parts_take(text, reference);
    if (fault)
        return error_set(error, ERR_INVALID_FIELD, "\"%.300s\" is no reference to an image: %s",
                         text, fault);
    text_compose(reference);
    image_name_compose(reference);
    return true;
}
