/* The values of the flags for the network, shared folders and commands. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

static bool number_take(json_t *object, const char *key, const char *text, struct error *error)
{
    return json_object_set_new(object, key, *text ? parse_integer(text, error) : json_integer(0)) ==
           0;
}

/* Cuts `text` at its last `separator`, and returns what followed, or NULL. */
static char *tail_cut(char *text, char separator)
{
    char *found = strrchr(text, separator);
    if (found)
        *found++ = 0;
    return found;
}

json_t *parse_publish(const char *text, struct error *error)
{
    struct path rest = path_of(text);
    const char *protocol = tail_cut(rest.text, '/');
    const char *guest_port = tail_cut(rest.text, ':');
    const char *host_port = tail_cut(rest.text, ':');
    bool is_udp = protocol && !strcasecmp(protocol, "udp");
    json_t *forward = json_pack("{ss ss*}", "protocol", is_udp ? "udp" : "tcp", "host_address",
                                host_port ? rest.text : NULL);
    if (forward && (!protocol || is_udp || !strcasecmp(protocol, "tcp")) &&
        number_take(forward, "guest_port", guest_port ? guest_port : rest.text, error) &&
        (!guest_port ||
         number_take(forward, "host_port", host_port ? host_port : rest.text, error)))
        return forward;
    json_decref(forward);
    error_set(error, ERR_USAGE, "expected [[ADDRESS:]HOST_PORT:]GUEST_PORT[/udp], not \"%s\"",
              text);
    return NULL;
}

/* Taken apart from the end, so that the host's folder may hold colons, as C:\src does. */
json_t *parse_share(const char *text, struct error *error)
{
    struct path folder = path_of(text);
    const char *mount_point = tail_cut(folder.text, ':');
    bool is_read_only = mount_point && !strcasecmp(mount_point, "ro");
    if (is_read_only || (mount_point && !strcasecmp(mount_point, "rw")))
        mount_point = tail_cut(folder.text, ':');
    if (!mount_point || *mount_point != '/') {
        error_set(error, ERR_USAGE, "expected DIR:/GUESTDIR[:ro], not \"%s\"", text);
        return NULL;
    }
    return json_pack("{so so sb}", "folder", parse_path(folder.text, error), "mount_point",
                     parse_text(mount_point, error), "readonly", is_read_only);
}

/* A name alone passes on the caller's own value, which then shows in no list of processes. */
json_t *parse_variable(const char *text, struct error *error)
{
    const char *own = getenv(text);
    json_t *variable = strchr(text, '=') ? json_string(text)
                       : own             ? json_sprintf("%s=%s", text, own)
                                         : NULL;
    if (variable && *text != '=')
        return variable;
    json_decref(variable);
    error_set(error, ERR_USAGE,
              "expected NAME=VALUE in UTF-8 or a variable that is set, not \"%s\"", text);
    return NULL;
}
