/* The host folders and ports that an admin has granted to one operator's token. */
#pragma once

#include <jansson.h>

#include "common/error.h"

enum { GRANTED_FOLDERS_MAX = 16 };

struct grants {
    char folders[2048];             /* real paths, each with a NUL; an empty one ends them */
    unsigned first_port, last_port; /* both 0 for none */
};

/* Reads the members "folders" and "ports". Folders are resolved, and must not overlap
 * `state_folder`. Pass NULL for a stored token, whose folders have been checked already. */
bool grants_parse(struct grants *grants, json_t *members, const char *state_folder,
                  struct error *error);
void grants_describe(const struct grants *grants, json_t *members);

/* Also notes in each share the folder that it must lie `within` whenever it is opened. */
bool grants_cover_shares(const struct grants *grants, json_t *shares);

/* Also marks each forward as `granted`, so that forks do not inherit it. */
bool grants_cover_ports(const struct grants *grants, json_t *forwards);
