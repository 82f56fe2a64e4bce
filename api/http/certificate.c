#include "api/http/certificate.h"

#include <openssl/x509v3.h>

#include "common/text.h"
#include "daemon/service/fields.h"

enum { VALID_DAYS = 100 * 365, SERIAL_BITS = 127 };

static void name_add(GENERAL_NAMES *names, const char *text)
{
    ASN1_OCTET_STRING *address = a2i_IPADDRESS(text);
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, address ? GEN_IPADD : GEN_DNS, text, 0);
    ASN1_OCTET_STRING_free(address);
    if (name)
        sk_GENERAL_NAME_push(names, name);
}

/* Lists the host's names and addresses, for clients that trust the file and not the pin. */
static bool names_add(X509 *certificate, const char *host)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    char text[UV_MAXHOSTNAMESIZE];
    name_add(names, host);
    name_add(names, "localhost");
    if (uv_os_gethostname(text, &(size_t){sizeof text}) == 0)
        name_add(names, text);
    uv_interface_address_t *interfaces = NULL;
    int count = 0;
    uv_interface_addresses(&interfaces, &count);
    for (int i = 0; i < count; i++) {
        if (uv_ip_name((struct sockaddr *)&interfaces[i].address, text, sizeof text) == 0)
            name_add(names, text);
    }
    uv_free_interface_addresses(interfaces, count);
    bool ok = X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1;
    GENERAL_NAMES_free(names);
    return ok;
}

static bool certificate_fill(X509 *certificate, EVP_PKEY *key, const char *host)
{
    X509_NAME *subject = X509_get_subject_name(certificate);
    BIGNUM *serial = BN_new();
    bool ok = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY);
    ok = ok && BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    ok = ok && X509_set_version(certificate, X509_VERSION_3);
    ok = ok && X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC,
                                          (const unsigned char *)"Berth", -1, -1, 0);
    ok = ok && X509_set_issuer_name(certificate, subject);
    ok = ok && X509_time_adj_ex(X509_getm_notBefore(certificate), 0, -A_DAY, NULL);
    ok = ok && X509_time_adj_ex(X509_getm_notAfter(certificate), VALID_DAYS, 0, NULL);
    ok = ok && X509_set_pubkey(certificate, key);
    ok = ok && names_add(certificate, host);
    return ok && X509_sign(certificate, key, EVP_sha256());
}

static bool text_store(BIO *text, const char *path, struct error *error)
{
    char *bytes;
    size_t size = (size_t)BIO_get_mem_data(text, &bytes);
    return file_replace(path, bytes, size, error);
}

/* An existing key is kept, so that the pin stays the same. */
static bool certificate_create(const char *path, const char *key_path, const char *host,
                               struct error *error)
{
    BIO *stored = file_exists(key_path) ? BIO_new_file(key_path, "r") : NULL;
    EVP_PKEY *key = stored ? PEM_read_bio_PrivateKey(stored, NULL, NULL, "") : EVP_EC_gen("P-256");
    BIO_free(stored);
    X509 *certificate = X509_new();
    BIO *key_text = BIO_new(BIO_s_mem()), *text = BIO_new(BIO_s_mem());
    bool ok = key && certificate && key_text && text;
    ok = ok && certificate_fill(certificate, key, host);
    ok = ok && PEM_write_bio_PrivateKey(key_text, key, NULL, NULL, 0, NULL, NULL);
    ok = ok && PEM_write_bio_X509(text, certificate);
    if (!ok)
        tls_failed(error, ERR_BAD_CERTIFICATE, key_path);
    ok = ok && text_store(key_text, key_path, error);
    ok = ok && text_store(text, path, error);
    BIO_free(text);
    BIO_free(key_text);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return ok;
}

static bool files_use(SSL_CTX *tls, const char *path, const char *key_path, struct error *error)
{
    SSL_CTX_set_default_passwd_cb_userdata(tls, ""); /* a service has nobody to ask */
    if (!SSL_CTX_use_certificate_chain_file(tls, path))
        return tls_failed(error, ERR_BAD_CERTIFICATE, path) ||
               error_prefix(error, "tls_certificate must be a PEM file");
    if (!SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(tls))
        return tls_failed(error, ERR_BAD_CERTIFICATE, key_path) ||
               error_prefix(error, "tls_key must be the certificate's, in PEM, with no passphrase");
    return true;
}

SSL_CTX *certificate_load(const struct service *service, const char *host, struct error *error)
{
    struct path own = path_join(service->folder.text, "certificate.pem");
    struct path own_key = path_join(service->folder.text, "key.pem");
    const char *given = text_member(service->configuration, "tls_certificate", NULL);
    const char *key = text_member(service->configuration, "tls_key", given);
    if (key && !given) {
        error_set(error, ERR_INVALID_FIELD, "tls_key needs tls_certificate");
        return NULL;
    }
    if (!given && !(file_exists(own.text) && file_exists(own_key.text)) &&
        !certificate_create(own.text, own_key.text, host, error))
        return NULL;
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    if (!tls) {
        tls_failed(error, ERR_OUT_OF_RESOURCES, "cannot start TLS");
        return NULL;
    }
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_cipher_list(tls, "ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
    if (files_use(tls, given ? given : own.text, given ? key : own_key.text, error))
        return tls;
    SSL_CTX_free(tls);
    return NULL;
}
