/* Makes SSH host keys for guests, which would need seconds for that on the soft engine. */
#pragma once

#include "common/error.h"

/* Of the sizes that `ssh-keygen -A` chooses. */
enum host_key_type { HOST_KEY_ED25519, HOST_KEY_ECDSA, HOST_KEY_RSA, HOST_KEY_TYPE_COUNT };

/* The contents of OpenSSH's two files, without their last line breaks. */
struct host_key {
    char private_text[4096], public_text[1024];
};

/* Both texts are empty after a failure. */
bool host_key_generate(enum host_key_type type, struct host_key *key, struct error *error);
