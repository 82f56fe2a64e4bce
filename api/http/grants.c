#include "api/http/grants.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "host/files.h"

static bool ports_parse(struct grants *grants, const char *text, struct error *error)
{
    char *end;
    unsigned long first = strtoul(text, &end, 10);
    unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    if (*end || !first || first > last || last > UINT16_MAX)
        return error_set(error, ERR_INVALID_FIELD, "ports must be a range such as 8000-8099");
    grants->first_port = (unsigned)first;
    grants->last_port = (unsigned)last;
    return true;
}

bool grants_parse(struct grants *grants, json_t *members, bool resolves, struct error *error)
{
    json_t *folders = json_object_get(members, "folders");
    *grants = (struct grants){0};
    for (size_t i = 0, used = 0; i < json_array_size(folders); i++) {
        struct path real = path_of(item_text(folders, i));
        if (resolves && !path_resolve(item_text(folders, i), &real, error))
            return false;
        size_t size = strlen(real.text) + 1;
        if (used + size >= sizeof grants->folders)
            return error_set(error, ERR_INVALID_FIELD,
                             "the folders' paths may have %zu bytes in all",
                             sizeof grants->folders - GRANTED_FOLDERS_MAX - 1);
        memcpy(grants->folders + used, real.text, size);
        used += size;
    }
    const char *ports = text_member(members, "ports", NULL);
    return !ports || ports_parse(grants, ports, error);
}

void grants_describe(const struct grants *grants, json_t *members)
{
    for (const char *folder = grants->folders; *folder; folder += strlen(folder) + 1)
        json_array_append_new(member_array(members, "folders"), text_from(folder));
    if (grants->first_port)
        json_object_set_new(members, "ports",
                            json_sprintf("%u-%u", grants->first_port, grants->last_port));
}

static bool share_cover(const struct grants *grants, json_t *share)
{
    const char *given = text_member(share, "folder", "");
    struct path real;
    struct error unknown; /* the caller must not learn what exists elsewhere */
    if (!*grants->folders || !path_is_absolute(given) || !path_resolve(given, &real, &unknown))
        return false;
    for (const char *folder = grants->folders; *folder; folder += strlen(folder) + 1)
        if (path_is_within(real.text, folder))
            return json_object_set_new(share, "within", text_from(folder)) == 0;
    return false;
}

bool grants_cover_shares(const struct grants *grants, json_t *shares)
{
    bool ok = json_is_array(shares);
    for (size_t i = 0; ok && i < json_array_size(shares); i++)
        ok = share_cover(grants, json_array_get(shares, i));
    return ok;
}

bool grants_cover_ports(const struct grants *grants, json_t *forwards)
{
    bool ok = json_is_array(forwards);
    for (size_t i = 0; ok && i < json_array_size(forwards); i++) {
        int64_t port = member_number(json_array_get(forwards, i), "host_port");
        ok = port && port >= grants->first_port && port <= grants->last_port;
    }
    return ok;
}
