/* The private file's format is OpenSSH's PROTOCOL.key, and its fields are those of RFC 4251. */
#include "daemon/vm/host_keys.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

enum { RSA_BITS = 3072, ED25519_SIZE = 32, BYTES_PER_LINE = 51, PADDING_UNIT = 8 };

struct blob {
    bool has_failed;
    size_t size;
    uint8_t bytes[2560];
};

static void blob_add(struct blob *blob, const void *data, size_t size)
{
    blob->has_failed |= size > sizeof blob->bytes - blob->size;
    if (blob->has_failed)
        return;
    memcpy(blob->bytes + blob->size, data, size);
    blob->size += size;
}

static void blob_add_uint32(struct blob *blob, uint32_t number)
{
    blob_add(blob, (uint8_t[]){number >> 24, number >> 16, number >> 8, number}, 4);
}

static void blob_add_string(struct blob *blob, const void *data, size_t size)
{
    blob_add_uint32(blob, (uint32_t)size);
    blob_add(blob, data, size);
}

static void blob_add_text(struct blob *blob, const char *text)
{
    blob_add_string(blob, text, strlen(text));
}

/* OpenSSL's MPI format is SSH's mpint for the positive numbers of a key. */
static void blob_add_mpint(struct blob *blob, const EVP_PKEY *key, const char *parameter)
{
    BIGNUM *number = NULL;
    uint8_t bytes[4 + RSA_BITS / 8 + 1];
    if (EVP_PKEY_get_bn_param(key, parameter, &number) && BN_num_bits(number) <= RSA_BITS)
        blob_add(blob, bytes, (size_t)BN_bn2mpi(number, bytes));
    else
        blob->has_failed = true;
    BN_clear_free(number);
}

/* Each of these writes a key's public blob, and its entry in the list of private keys. */

static void ed25519_encode(const EVP_PKEY *key, struct blob *public, struct blob *private)
{
    uint8_t pair[2 * ED25519_SIZE] = {0};
    public->has_failed |=
        !EVP_PKEY_get_raw_private_key(key, pair, &(size_t){ED25519_SIZE}) ||
        !EVP_PKEY_get_raw_public_key(key, pair + ED25519_SIZE, &(size_t){ED25519_SIZE});
    blob_add_string(public, pair + ED25519_SIZE, ED25519_SIZE);
    blob_add(private, public->bytes, public->size);
    blob_add_string(private, pair, sizeof pair);
}

static void ecdsa_encode(const EVP_PKEY *key, struct blob *public, struct blob *private)
{
    uint8_t point[65];
    size_t size = 0;
    public->has_failed |= !EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
                                                           point, sizeof point, &size);
    blob_add_text(public, "nistp256");
    blob_add_string(public, point, size);
    blob_add(private, public->bytes, public->size);
    blob_add_mpint(private, key, OSSL_PKEY_PARAM_PRIV_KEY);
}

static void rsa_encode(const EVP_PKEY *key, struct blob *public, struct blob *private)
{
    static const char *const numbers[] = {
        OSSL_PKEY_PARAM_RSA_N,       OSSL_PKEY_PARAM_RSA_E,
        OSSL_PKEY_PARAM_RSA_D,       OSSL_PKEY_PARAM_RSA_COEFFICIENT1,
        OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2};
    blob_add(private, public->bytes, public->size);
    blob_add_mpint(public, key, OSSL_PKEY_PARAM_RSA_E);
    blob_add_mpint(public, key, OSSL_PKEY_PARAM_RSA_N);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        blob_add_mpint(private, key, numbers[i]);
}

/* An RSA key takes some tenths of a second even on the host, so the next one is generated in
 * advance. */
static struct {
    uv_mutex_t lock;
    uv_thread_t thread;
    bool has_thread;
    EVP_PKEY *key; /* the thread's, until it has been joined */
} spare;

static void spare_init(void)
{
    uv_mutex_init(&spare.lock);
}

static void spare_generate(void *unused)
{
    (void)unused;
    spare.key = EVP_RSA_gen(RSA_BITS);
}

/* A caller that finds another waiting for the spare makes its own key meanwhile. */
static EVP_PKEY *rsa_generate(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, spare_init);
    if (uv_mutex_trylock(&spare.lock) != 0)
        return EVP_RSA_gen(RSA_BITS);
    if (spare.has_thread)
        uv_thread_join(&spare.thread);
    else
        spare_generate(NULL);
    EVP_PKEY *key = spare.key;
    spare.key = NULL;
    spare.has_thread = uv_thread_create(&spare.thread, spare_generate, NULL) == 0;
    uv_mutex_unlock(&spare.lock);
    return key;
}

static EVP_PKEY *ed25519_generate(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
}

static EVP_PKEY *ecdsa_generate(void)
{
    return EVP_EC_gen("P-256");
}

static const struct {
    const char *name;
    EVP_PKEY *(*generate)(void);
    void (*encode)(const EVP_PKEY *key, struct blob *public, struct blob *private);
} types[] = {
    [HOST_KEY_ED25519] = {"ssh-ed25519", ed25519_generate, ed25519_encode},
    [HOST_KEY_ECDSA] = {"ecdsa-sha2-nistp256", ecdsa_generate, ecdsa_encode},
    [HOST_KEY_RSA] = {"ssh-rsa", rsa_generate, rsa_encode},
};

/* One key, not encrypted. Completes `private`. */
static void file_encode(const struct blob *public, struct blob *private, struct blob *file)
{
    static const char magic[] = "openssh-key-v1";
    blob_add_text(private, ""); /* the comment */
    for (uint8_t pad = 1; private->size % PADDING_UNIT && !private->has_failed; pad++)
        blob_add(private, &pad, 1);
    file->has_failed = public->has_failed || private->has_failed;
    blob_add(file, magic, sizeof magic);
    blob_add_text(file, "none"); /* the cipher */
    blob_add_text(file, "none"); /* the key derivation */
    blob_add_text(file, "");     /* its options */
    blob_add_uint32(file, 1);
    blob_add_string(file, public->bytes, public->size);
    blob_add_string(file, private->bytes, private->size);
}

/* `text` has room for the largest blob. */
static void file_to_text(const struct blob *file, char *text)
{
    text += sprintf(text, "-----BEGIN OPENSSH PRIVATE KEY-----\n");
    for (size_t at = 0; at < file->size; at += BYTES_PER_LINE) {
        size_t size = file->size - at < BYTES_PER_LINE ? file->size - at : BYTES_PER_LINE;
        text += EVP_EncodeBlock((unsigned char *)text, file->bytes + at, (int)size);
        *text++ = '\n';
    }
    sprintf(text, "-----END OPENSSH PRIVATE KEY-----");
}

bool host_key_generate(enum host_key_type type, struct host_key *key, struct error *error)
{
    *key = (struct host_key){0};
    struct blob public = {0}, private = {0}, file = {.has_failed = true};
    EVP_PKEY *generated = types[type].generate();
    if (generated) {
        blob_add_text(&public, types[type].name);
        /* Two equal numbers, by which a wrong passphrase would be noticed. */
        blob_add_uint32(&private, 0);
        blob_add_uint32(&private, 0);
        types[type].encode(generated, &public, &private);
        file_encode(&public, &private, &file);
    }
    EVP_PKEY_free(generated);
    if (file.has_failed)
        return error_set(error, ERR_INTERNAL, "OpenSSL cannot make an %s key", types[type].name);
    file_to_text(&file, key->private_text);
    int used = sprintf(key->public_text, "%s ", types[type].name);
    EVP_EncodeBlock((unsigned char *)key->public_text + used, public.bytes, (int)public.size);
    return true;
}
