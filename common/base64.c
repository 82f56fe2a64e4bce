#include "common/base64.h"

#include <openssl/evp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

char *base64_encode(const void *bytes, size_t size)
{
    char *text = malloc((size + 2) / 3 * 4 + 1);
    if (text)
        EVP_EncodeBlock((uint8_t *)text, bytes, (int)size);
    return text;
}

bool base64_decode(const char *text, void *bytes, size_t *size)
{
    EVP_ENCODE_CTX *context = EVP_ENCODE_CTX_new();
    int first = 0, last = 0;
    if (context)
        EVP_DecodeInit(context);
    bool ok =
        context &&
        EVP_DecodeUpdate(context, bytes, &first, (const uint8_t *)text, (int)strlen(text)) >= 0 &&
        EVP_DecodeFinal(context, (uint8_t *)bytes + first, &last) > 0;
    EVP_ENCODE_CTX_free(context);
    *size = (size_t)first + (size_t)last;
    return ok;
}
