/* The values of the flags for the network, shared folders and commands. */
#include <ctype.h>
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

/* Docker's options for SELinux and for caching mean nothing here. */
static bool options_take(char *text, bool *is_read_only)
{
    static const char known[] = ",ro,rw,z,cached,delegated,consistent,";
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    for (const char *option = strtok(text, ","); option; option = strtok(NULL, ",")) {
        char word[16];
        snprintf(word, sizeof word, ",%s,", option);
        if (!strstr(known, word))
            return false;
        *is_read_only |= !strcmp(option, "ro");
    }
    return true;
}

/* Taken apart from the end, so that the host's folder may hold colons, as C:\src does. */
static json_t *mount_parse(const char *text, bool may_be_volume, struct error *error)
{
    struct path folder = path_of(text);
    char *mount_point = tail_cut(folder.text, ':');
    bool is_read_only = false;
    if (mount_point && *mount_point != '/' && options_take(mount_point, &is_read_only))
        mount_point = tail_cut(folder.text, ':');
    if (!mount_point || *mount_point != '/') {
        error_set(error, ERR_USAGE, "expected DIR:/GUESTDIR[:ro], not \"%s\"", text);
        return NULL;
    }
    bool is_volume =
        may_be_volume && isalnum((unsigned char)*folder.text) && !strpbrk(folder.text, "/\\:");
    return json_pack("{so so sb}", is_volume ? "name" : "folder",
                     (is_volume ? parse_text : parse_path)(folder.text, error), "mount_point",
                     parse_text(mount_point, error), "readonly", is_read_only);
}

json_t *parse_share(const char *text, struct error *error)
{
    return mount_parse(text, false, error);
}

json_t *parse_volume(const char *text, struct error *error)
{
    return mount_parse(text, true, error);
}

static json_t *copy_of(const char *host, const char *guest, const char *text, struct error *error)
{
    if (host && *host && guest && *guest)
        return json_pack("{so so}", "host", parse_text(host, error), "guest",
                         parse_text(guest, error));
    error_set(error, ERR_USAGE, "expected two paths with a colon between them, not \"%s\"", text);
    return NULL;
}

/* In both, only the host's path may hold colons. */
json_t *parse_copy_in(const char *text, struct error *error)
{
    struct path host = path_of(text);
    return copy_of(host.text, tail_cut(host.text, ':'), text, error);
}

json_t *parse_copy_out(const char *text, struct error *error)
{
    struct path guest = path_of(text);
    char *host = strchr(guest.text, ':');
    if (host)
        *host++ = '\0';
    return copy_of(host, guest.text, text, error);
}

/* A name alone passes on the caller's own value, which then shows in no list of processes. If
 * the caller has none, the result is JSON null. */
json_t *parse_variable(const char *text, struct error *error)
{
    const char *own = getenv(text);
    json_t *variable = strchr(text, '=') ? json_string(text)
                       : own             ? json_sprintf("%s=%s", text, own)
                                         : json_null();
    if (variable && *text && *text != '=')
        return variable;
    json_decref(variable);
    error_set(error, ERR_USAGE, "expected NAME=VALUE or NAME, in UTF-8, not \"%s\"", text);
    return NULL;
}
