#include "api/http/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "host/clock.h"

/* A secret is 256 random bits, so a fast hash without salt is as hard to reverse as any. */
enum { SECRET_BYTES = 32 };

struct token {
    struct token *next;
    struct principal principal;
    char hash[TOKEN_HASH_SIZE];
    int64_t created;
    /* Both are 0 for a token that does not expire. The uptime decides, since nobody can set it. The
     * date is for people, and for after the host has restarted. */
    int64_t expires, expires_uptime_ms;
    char local_secret[TOKEN_SECRET_SIZE]; /* empty for a stored token */
};

static void hex_write(char *text, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

void token_hash(const char *text, char hash[static TOKEN_HASH_SIZE])
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    hex_write(hash, SHA256((const uint8_t *)text, strlen(text), digest), sizeof digest);
}

static bool is_stored(const struct token *token)
{
    return !*token->local_secret;
}

static struct token *token_add(struct tokens *tokens, const struct token *model,
                               struct error *error)
{
    struct token **end = &tokens->list;
    unsigned count = 0;
    for (; *end; end = &(*end)->next)
        count += is_stored(*end) == is_stored(model);
    if (count >= TOKEN_LIMIT)
        error_set(error, ERR_TOO_MANY_TOKENS, "there are %d tokens; revoke some", TOKEN_LIMIT);
    else if ((*end = malloc(sizeof **end)))
        **end = *model;
    else
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return *end;
}

static bool secret_create(struct token *token, char secret[static TOKEN_SECRET_SIZE],
                          struct error *error)
{
    uint8_t bytes[SECRET_BYTES];
    if (uv_random(NULL, NULL, bytes, sizeof bytes, 0, NULL) < 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "the host gives no random numbers");
    hex_write(secret + snprintf(secret, TOKEN_SECRET_SIZE, "berth_"), bytes, sizeof bytes);
    token_hash(secret, token->hash);
    return true;
}

/* The date of expiry, by the clock as it is set now. */
static int64_t expiry_date(const struct token *token)
{
    enum { ROUNDING_S = 2 };
    if (!token->expires)
        return 0;
    int64_t date = wall_clock_now() + (token->expires_uptime_ms - host_uptime_ms()) / 1000;
    return llabs(date - token->expires) <= ROUNDING_S ? token->expires : date;
}

static bool tokens_write(struct tokens *tokens, const struct token *except, struct error *error)
{
    json_t *list = json_array();
    for (const struct token *token = tokens->list; token; token = token->next) {
        if (token == except || !is_stored(token))
            continue;
        json_t *entry =
            json_pack("{ss ss ss sI sI sI}", "name", token->principal.name, "role",
                      role_name(token->principal.role), "sha256", token->hash, "created",
                      (json_int_t)token->created, "expires", (json_int_t)expiry_date(token),
                      "expires_uptime_ms", (json_int_t)token->expires_uptime_ms);
        grants_describe(&token->principal.grants, entry);
        json_array_append_new(list, entry);
    }
    json_t *record = json_pack("{ss so}", "boot_id", tokens->boot_id, "tokens", list);
    bool ok = json_file_write(tokens->path.text, record, error);
    json_decref(record);
    return ok;
}

static struct token token_read(json_t *entry, bool is_same_boot)
{
    struct token token = {.principal.role = role_named(text_member(entry, "role", "")),
                          .created = member_number(entry, "created"),
                          .expires = member_number(entry, "expires"),
                          .expires_uptime_ms = member_number(entry, "expires_uptime_ms")};
    if (token.expires && !is_same_boot)
        token.expires_uptime_ms = host_uptime_ms() + (token.expires - wall_clock_now()) * 1000;
    snprintf(token.principal.name, NAME_LIMIT + 1, "%s", text_member(entry, "name", ""));
    snprintf(token.hash, sizeof token.hash, "%s", text_member(entry, "sha256", ""));
    return token;
}

bool tokens_open(struct tokens *tokens, const char *state_folder, const char *boot_id,
                 struct error *error)
{
    *tokens = (struct tokens){.path = path_join(state_folder, "tokens.json"), .boot_id = boot_id};
    uv_mutex_init(&tokens->lock);
    if (!file_exists(tokens->path.text))
        return true;
    json_t *record = json_file_read(tokens->path.text, error);
    if (!record)
        return error_prefix(error, "cannot read the tokens (delete the file to revoke all)");
    json_t *list = json_object_get(record, "tokens");
    bool is_same_boot = strcmp(text_member(record, "boot_id", ""), boot_id) == 0;
    bool ok = true, is_outdated = false;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        struct token token = token_read(json_array_get(list, i), is_same_boot);
        is_outdated |= token.expires && (!is_same_boot || expiry_date(&token) != token.expires);
        ok = grants_parse(&token.principal.grants, json_array_get(list, i), NULL, error) &&
             token_add(tokens, &token, error);
    }
    json_decref(record);
    struct error failure;
    if (ok && is_outdated && !tokens_write(tokens, NULL, &failure))
        error_log(&failure, "cannot note when the tokens expire");
    return ok;
}

static json_t *token_describe(const struct token *token)
{
    json_t *description =
        json_pack("{ss ss so* so*}", "name", token->principal.name, "role",
                  role_name(token->principal.role), "created", time_text_at(token->created),
                  "expires", token->expires ? time_text_at(expiry_date(token)) : NULL);
    grants_describe(&token->principal.grants, description);
    return description;
}

static struct token **stored_find(struct tokens *tokens, const char *name)
{
    struct token **at = &tokens->list;
    while (*at && !(is_stored(*at) && strcmp((*at)->principal.name, name) == 0))
        at = &(*at)->next;
    return at;
}

static void token_drop(struct token **at)
{
    struct token *token = *at;
    *at = token->next;
    free(token);
}

/* With the lock held. */
static bool token_store(struct tokens *tokens, struct token *token,
                        char secret[static TOKEN_SECRET_SIZE], struct error *error)
{
    const char *name = token->principal.name;
    struct token **end = stored_find(tokens, name);
    if (*end)
        return error_set(error, ERR_TOKEN_EXISTS,
                         "a token named %s exists; revoke it with `berth token rm %s`", name, name);
    if (!secret_create(token, secret, error) || !token_add(tokens, token, error))
        return false;
    bool ok = tokens_write(tokens, NULL, error);
    if (!ok && *end)
        token_drop(end);
    return ok;
}

json_t *token_create(struct tokens *tokens, const struct principal *principal, int64_t ttl_s,
                     struct error *error)
{
    int64_t now = wall_clock_now();
    struct token token = {.principal = *principal,
                          .created = now,
                          .expires = ttl_s ? now + ttl_s : 0,
                          .expires_uptime_ms = ttl_s ? host_uptime_ms() + ttl_s * 1000 : 0};
    char secret[TOKEN_SECRET_SIZE];
    uv_mutex_lock(&tokens->lock);
    bool ok = token_store(tokens, &token, secret, error);
    uv_mutex_unlock(&tokens->lock);
    json_t *description = ok ? token_describe(&token) : NULL;
    if (description)
        json_object_set_new(description, "secret", json_string(secret));
    return description;
}

bool token_revoke(struct tokens *tokens, const char *name, struct error *error)
{
    uv_mutex_lock(&tokens->lock);
    struct token **at = stored_find(tokens, name);
    bool ok = *at ? tokens_write(tokens, *at, error)
                  : error_set(error, ERR_TOKEN_NOT_FOUND,
                              "there is no token named %s; `berth token ls` lists them", name);
    if (ok && *at)
        token_drop(at);
    uv_mutex_unlock(&tokens->lock);
    return ok;
}

json_t *tokens_describe(struct tokens *tokens)
{
    json_t *list = json_array();
    uv_mutex_lock(&tokens->lock);
    for (const struct token *token = tokens->list; token; token = token->next) {
        if (is_stored(token))
            json_array_append_new(list, token_describe(token));
    }
    uv_mutex_unlock(&tokens->lock);
    return list;
}

bool token_issue_local(struct tokens *tokens, const struct principal *principal,
                       char secret[static TOKEN_SECRET_SIZE], bool *is_new, struct error *error)
{
    uv_mutex_lock(&tokens->lock);
    const struct token *token = tokens->list;
    while (token && (is_stored(token) || token->principal.role != principal->role ||
                     strcmp(token->principal.name, principal->name) != 0))
        token = token->next;
    struct token fresh = {.principal = *principal};
    *is_new = !token && secret_create(&fresh, fresh.local_secret, error) &&
              (token = token_add(tokens, &fresh, error));
    if (token)
        memcpy(secret, token->local_secret, TOKEN_SECRET_SIZE);
    uv_mutex_unlock(&tokens->lock);
    return token != NULL;
}

bool token_check(struct tokens *tokens, const char *secret, struct principal *principal,
                 struct error *error)
{
    if (!*secret)
        return error_set(error, ERR_UNAUTHORIZED,
                         "send the header \"Authorization: Bearer TOKEN\"");
    char hash[TOKEN_HASH_SIZE];
    token_hash(secret, hash);
    uv_mutex_lock(&tokens->lock);
    const struct token *token = tokens->list;
    while (token && CRYPTO_memcmp(token->hash, hash, TOKEN_HASH_SIZE) != 0)
        token = token->next;
    bool is_known = token != NULL;
    bool is_valid = token && (!token->expires || host_uptime_ms() < token->expires_uptime_ms);
    if (is_valid)
        *principal = token->principal;
    uv_mutex_unlock(&tokens->lock);
    return is_valid || error_set(error, ERR_UNAUTHORIZED,
                                 "the token %s; an admin makes one with "
                                 "`berth token create`",
                                 is_known ? "has expired" : "is unknown or was revoked");
}
