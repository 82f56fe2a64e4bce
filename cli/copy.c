/* Copies files and trees to and from a guest, whose agent does the other half. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/streams/copy_client.h"
#include "common/streams/copy_path.h"
#include "common/streams/copy_receive.h"
#include "common/streams/copy_send.h"
#include "host/native_path.h"
#include "host/process.h"

/* For NAME:PATH, stores the name and returns the path; otherwise NULL. */
static const char *guest_path(const char *operand, struct path *name)
{
    size_t length = strcspn(operand, ":/");
    if (!length || length >= PATH_LIMIT || operand[length] != ':' || path_is_absolute(operand))
        return NULL;
    *name = path_of(operand);
    name->text[length] = 0;
    return operand[length + 1] ? operand + length + 1 : ".";
}

struct path copy_local_path(const char *operand)
{
    struct path path = path_of(operand), home;
    size_t size = sizeof home.text;
    bool is_in_home = operand[0] == '~' && (!operand[1] || host_path_is_separator(operand[1]));
    if (is_in_home && uv_os_homedir(home.text, &size) == 0)
        path = operand[1] ? path_join(home.text, operand + 2) : home;
    if (*path.text && host_path_root_size(path.text) == strlen(path.text))
        path = path_join(path.text, "."); /* a drive's root has no name */
    for (char *at = path.text; *at; at++)
        if (host_path_is_separator(*at))
            *at = '/';
    return path;
}

static bool copy_to_guest(struct copy_client *client, const char *source,
                          const struct copy_request *request, struct error *error)
{
    if (!copy_client_request(client, COPY_PUT, request->destination, error))
        return false;
    return request->new_name ? copy_send_as(&client->writer, source, request->new_name, error)
                             : copy_send(&client->writer, source, file_exists(source), error);
}

/* The local name comes from the command line, so that a guest cannot choose what it overwrites. */
static bool copy_from_guest(struct copy_client *client, const char *source, const char *destination,
                            struct error *error)
{
    struct copy_split split;
    if (!copy_check(copy_split(source, &split), source, error))
        return false;
    const char *name = split.name;
    if (source[0] == '~' && !strcmp(split.folder, "."))
        name = name[1] ? name + 1 : "root"; /* a home is named after its user */
    if (!strcmp(name, ".."))
        return copy_fail(source, "no such user", error);
    return copy_client_request(client, COPY_GET, source, error) &&
           copy_receive(&client->reader, &(struct copy_destination){destination, name, false},
                        error);
}

bool run_copy(struct invocation *invocation, struct error *error)
{
    struct path name;
    const char *source = invocation->operands[0], *destination = invocation->operands[1];
    const char *from_guest = guest_path(source, &name), *to_guest = guest_path(destination, &name);
    if (!from_guest == !to_guest)
        return error_set(error, ERR_USAGE,
                         "exactly one side must be NAME:PATH; write ./a:b for a local a:b");
    struct copy_request request = {name.text, from_guest ?: source, to_guest ?: destination,
                                   .is_to_guest = to_guest != NULL};
    return copy_files(invocation->client, &request, error);
}

bool copy_files(struct client *service, const struct copy_request *request, struct error *error)
{
    const char *vm = request->vm, *source = request->source;
    bool is_to_guest = request->is_to_guest;
    struct path local = copy_local_path(is_to_guest ? source : request->destination);
    if (!*local.text)
        return error_set(error, ERR_USAGE, "the local path is empty or too long");
    struct agent_client agent = {.stream = agent_open(service, vm, "copy", error)};
    if (agent.stream < 0 && error->code == ERR_ROUTE_NOT_FOUND)
        return error_append(error, "; restart or upgrade the service, which is older than this");
    if (agent.stream < 0)
        return false;
    host_process_prepare();
    struct copy_client *client = copy_client_create(&agent, error);
    bool ok = client && (is_to_guest ? copy_to_guest(client, local.text, request, error)
                                     : copy_from_guest(client, source, local.text, error));
    ok = ok && copy_client_finish(client, error);
    file_close(agent.stream);
    free(client);
    if (ok)
        return true;
    exec_explain(error);
    return error_prefix(error, "cannot copy %s%s%.200s", is_to_guest ? "" : vm,
                        is_to_guest ? "" : ":", source);
}
