/* What of the host an admin has opened to one operator's token: folders to share, and ports. */
#pragma once

#include <jansson.h>

#include "common/error.h"

enum { GRANTED_FOLDERS_MAX = 16 };

struct grants {
    char folders[2048];             /* real paths, each with a NUL; an empty one ends them */
    unsigned first_port, last_port; /* both 0 for none */
};

/* From the members "folders" and "ports". A request's folders are resolved, and must lie apart from
 * `state_folder`. For a record's, which have been checked, that is NULL. */
bool grants_parse(struct grants *grants, json_t *members, const char *state_folder,
                  struct error *error);
void grants_describe(const struct grants *grants, json_t *members);

/* Also notes in each share the folder that it must lie `within` whenever it is opened. */
bool grants_cover_shares(const struct grants *grants, json_t *shares);

/* Also marks each forward as `granted`, which keeps it from forks. */
bool grants_cover_ports(const struct grants *grants, json_t *forwards);
