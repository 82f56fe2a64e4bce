/* References to images in OCI registries, such as python:3.13 or ghcr.io/team/app@sha256:HEX. */
#pragma once

#include "common/error.h"

#define REFERENCE_DEFAULT_REGISTRY "docker.io"

enum { REFERENCE_LIMIT = 640 };

struct reference {
    char registry[256];   /* HOST or HOST:PORT, in lower case */
    char repository[256]; /* with "library/" where Docker Hub implies it */
    char tag[129];        /* empty if there is a digest */
    char digest[136];     /* or empty */

    char text[REFERENCE_LIMIT + 16]; /* the canonical spelling, as Docker's */
    char image_name[64];             /* under which it is stored by default */
};

bool reference_parse(const char *text, struct reference *reference, struct error *error);

/* Whether the text has a tag, a digest or a registry. It may still be malformed. */
bool reference_is_explicit(const char *text);

/* "sha256:" or "sha512:", and as many lower-case hexadecimal digits as that takes. */
bool digest_is_valid(const char *text);
