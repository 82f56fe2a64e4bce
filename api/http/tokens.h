/* Bearer tokens. Only their hashes are kept. Every call may come from any thread. */
#pragma once

#include "api/http/access.h"
#include "host/files.h"

enum { TOKEN_LIMIT = 1024, TOKEN_SECRET_SIZE = 71, TOKEN_HASH_SIZE = 65 };

struct token;

struct tokens {
    struct path path;
    const char *boot_id;
    uv_mutex_t lock;
    struct token *list;
};

/* `boot_id` is that of the host's current boot, and has to outlast `tokens`. */
bool tokens_open(struct tokens *tokens, const char *state_folder, const char *boot_id,
                 struct error *error);

/* The description with its "secret", which cannot be had again; or NULL. `ttl_s` may be 0. */
json_t *token_create(struct tokens *tokens, const struct principal *principal, int64_t ttl_s,
                     struct error *error);
bool token_revoke(struct tokens *tokens, const char *name, struct error *error);
json_t *tokens_describe(struct tokens *tokens);

/* For a caller that the host has vouched for: a token that is neither stored nor listed, and lasts
 * as long as the process. A principal of the same name and role gets the same secret again and
 * keeps its first identity: `*is_new` says whether this one was taken. */
bool token_issue_local(struct tokens *tokens, const struct principal *principal,
                       char secret[static TOKEN_SECRET_SIZE], bool *is_new, struct error *error);

void token_hash(const char *text, char hash[static TOKEN_HASH_SIZE]); /* SHA-256, in hexadecimal */

/* Fails with "unauthorized". */
bool token_check(struct tokens *tokens, const char *secret, struct principal *principal,
                 struct error *error);
