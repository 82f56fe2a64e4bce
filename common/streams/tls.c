#include "common/streams/tls.h"

#include <openssl/err.h>
#include <string.h>

struct tls_pin tls_pin_of(X509 *certificate)
{
    struct tls_pin pin = {""};
    unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH];
    int size = certificate ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key) : 0;
    if (size > 0) {
        pin = (struct tls_pin){TLS_PIN_PREFIX};
        EVP_EncodeBlock((unsigned char *)pin.text + strlen(pin.text),
                        SHA256(key, (size_t)size, digest), sizeof digest);
    }
    OPENSSL_free(key);
    return pin;
}

bool tls_failed(struct error *error, enum error_code code, const char *what)
{
    unsigned long first = ERR_get_error();
    const char *cause =
        ERR_SYSTEM_ERROR(first) ? strerror(ERR_GET_REASON(first)) : ERR_reason_error_string(first);
    ERR_clear_error();
    return error_set(error, code, "%s: %s", what, cause ? cause : "the connection ended");
}
