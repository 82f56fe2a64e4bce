/* SHA-256 and SHA-512 sums, as publishers of images give them. */
#pragma once

#include <uv.h>

#include "common/error.h"

/* Lower-case hexadecimal; its length tells the algorithm. */
struct checksum {
    char text[129];
};

/* "sha256:HEX", "sha512:HEX" or just HEX. */
bool checksum_parse(const char *text, struct checksum *checksum);

/* In what sha256sum prints, with or without --tag, or in a file that holds one sum and no name. */
bool checksum_find(const char *list, const char *name, struct checksum *checksum);

/* In the manifest of an OVF, which may also have SHA-1. */
bool checksum_find_in_manifest(const char *list, const char *name, struct checksum *checksum);

bool checksum_verify(uv_file file, const struct checksum *expected, struct error *error);

struct meter;

struct checksum checksum_of(const void *bytes, size_t size); /* SHA-256, as is the next */
bool checksum_of_file(const char *path, struct meter *meter, struct checksum *checksum,
                      struct error *error);

/* As registries spell it: "sha256:HEX". */
struct checksum_digest {
    char text[7 + sizeof(struct checksum)];
};

struct checksum_digest checksum_digest(const struct checksum *checksum);

/* Verifies bytes as they pass. An empty checksum accepts any. */
struct hasher {
    struct evp_md_ctx_st *context;
    struct checksum expected;
};

void hasher_begin(struct hasher *hasher, const struct checksum *expected);
void hasher_add(struct hasher *hasher, const void *bytes, size_t size);
bool hasher_finish(struct hasher *hasher, struct error *error); /* always needed */
