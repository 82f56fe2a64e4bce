/* What both ends of a TLS connection need beyond OpenSSL's own calls. */
#pragma once

#include <uv.h> /* before OpenSSL, which works around Windows' headers */

#include <openssl/ssl.h>

#include "common/error.h"

#define TLS_PIN_PREFIX "sha256//"

/* The hash of a certificate's public key, spelled as for curl's --pinnedpubkey. */
struct tls_pin {
    char text[sizeof TLS_PIN_PREFIX + 44];
};

struct tls_pin tls_pin_of(X509 *certificate); /* empty for NULL */

/* Sets "WHAT: cause" from this thread's first OpenSSL error, and returns false. */
bool tls_failed(struct error *error, enum error_code code, const char *what);
