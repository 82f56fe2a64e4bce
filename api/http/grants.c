#include "api/http/grants.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "host/native_path.h"

static bool ports_parse(struct grants *grants, const char *text, struct error *error)
{
    char *end;
    unsigned long first = strtoul(text, &end, 10), last = first;
    if (end[0] == '-' && isdigit((unsigned char)end[1]))
        last = strtoul(end + 1, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || !first || first > last || last > UINT16_MAX)
        return error_set(error, ERR_INVALID_FIELD, "ports must be a range such as 8000-8099");
    grants->first_port = (unsigned)first;
    grants->last_port = (unsigned)last;
    return true;
}

/* A granted folder must not overlap the state folder: whoever can write its tokens, or open its
 * socket, is an admin. */
static bool folder_resolve(const char *given, const char *state_folder, struct path *real,
                           struct error *error)
{
    struct path state;
    uv_stat_t status;
    if (!path_resolve(given, real, error) || !path_resolve(state_folder, &state, error))
        return false;
    if (!file_stat(real->text, &status, error))
        return false;
    if ((status.st_mode & S_IFMT) != S_IFDIR)
        return error_set(error, ERR_INVALID_FIELD, "%s is not a folder", given);
    if (path_is_within(state.text, real->text) || path_is_within(real->text, state.text))
        return error_set(error, ERR_INVALID_FIELD,
                         "%s would open the service's state folder %s to the token; grant a "
                         "folder beside it",
                         given, state.text);
    return true;
}

bool grants_parse(struct grants *grants, json_t *members, const char *state_folder,
                  struct error *error)
{
    json_t *folders = json_object_get(members, "folders");
    *grants = (struct grants){0};
    for (size_t i = 0, used = 0; i < json_array_size(folders); i++) {
        struct path real = path_of(item_text(folders, i));
        if (state_folder && !folder_resolve(item_text(folders, i), state_folder, &real, error))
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

/* The text is checked before the path is looked up, as on Windows looking up a UNC path contacts
 * the server that it names. Letter case is left to the lookup, which knows the file system. */
static bool folder_holds(const char *folder, const char *given)
{
    struct path real;
    struct error unknown; /* the caller must not learn what exists elsewhere */
    if (!path_is_absolute(given) ||
        strncasecmp(host_path_respell(given).text, folder, strlen(folder)) != 0)
        return false;
    return path_resolve(given, &real, &unknown) && path_is_within(real.text, folder);
}

static bool share_cover(const struct grants *grants, json_t *share)
{
    for (const char *folder = grants->folders; *folder; folder += strlen(folder) + 1)
        if (folder_holds(folder, text_member(share, "folder", "")))
            return json_object_set_new(share, "within", text_from(folder)) == 0;
    return false;
}

static bool forward_cover(const struct grants *grants, json_t *forward)
{
    int64_t port = member_number(forward, "host_port");
    if (!port || port < grants->first_port || port > grants->last_port)
        return false;
    return json_object_set_new(forward, "granted", json_true()) == 0;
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
    for (size_t i = 0; ok && i < json_array_size(forwards); i++)
        ok = forward_cover(grants, json_array_get(forwards, i));
    return ok;
}
