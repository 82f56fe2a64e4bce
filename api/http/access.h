/* Who is calling, and what each role may ask for. */
#pragma once

#include "api/http/grants.h"
#include "daemon/service/fields.h"

/* Each role may do all that those before it may. */
enum role { ROLE_NONE, ROLE_READ_ONLY, ROLE_OPERATOR, ROLE_ADMIN };

#define ROLE_CHOICES "read-only, operator, admin"

enum { PRINCIPAL_NAME_SIZE = 256 };

struct principal {
    enum role role;
    char name[PRINCIPAL_NAME_SIZE]; /* for the log */
    void *identity;                 /* the host account of a local token, or NULL */
    struct grants grants;
};

const char *role_name(enum role role);
enum role role_named(const char *name); /* ROLE_NONE if there is no such role */

/* Fails with "forbidden". `action` completes "may not ...". */
bool access_require(const struct principal *principal, enum role role, const char *action,
                    struct error *error);

/* Fails unless an admin or a host account is calling, or `values` name no host path and set no
 * privileged field beyond the token's grants. The server does this for queries and bodies; a
 * handler does it for settings from elsewhere. */
bool access_check_fields(const struct principal *principal, const struct field *table,
                         json_t *values, struct error *error);
